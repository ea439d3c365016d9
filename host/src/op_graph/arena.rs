//! Memory for the movable values. Each needs it only from the first node that touches it to the last.
//!
//! The arena is a row of *slots*, which are given out as a compiler gives out registers. That takes no notice of
//! sizes: so an arena that suits a graph also suits the same graph with fewer tokens.

use std::ops::Range;

use super::{Node, OpGraph, Program, Storage, View};

/// Of a slot: a cache line.
const ALIGNMENT: usize = 128;

/// The nodes from the first to the last that touch a movable value, and the addresses that they do.
#[derive(Clone)]
struct Life {
    nodes: Range<usize>,
    bytes: Range<usize>,
}

impl OpGraph {
    /// Has a node write its result over an input that nothing reads any more, where its op allows that.
    pub(super) fn work_in_place(&mut self) {
        let mut lives = self.lives();
        for index in 0..self.nodes.len() {
            let node = self.nodes[index];
            let life_of_all = |view: &View| {
                let is_all = |life: &Life| life.bytes == view.bytes() && view.is_packed();
                lives[view.value.0].clone().filter(is_all)
            };
            let output = node.output;
            let Some(life) = life_of_all(&output).filter(|life| life.nodes.start == index) else {
                continue;
            };
            let can_take_it = |&input: &View| {
                (input.dtype, input.shape) == (output.dtype, output.shape)
                    && input.address % ALIGNMENT == output.address % ALIGNMENT
                    && life_of_all(&input).is_some_and(|life| life.nodes.end == index + 1)
                    && self.accepts(&Node { output: input, ..node })
            };
            let Some(input) = node.inputs.into_iter().flatten().find(can_take_it) else { continue };

            let later_views = self.nodes[life.nodes.clone()].iter_mut().flat_map(Node::views_mut);
            for view in later_views.filter(|view| view.value == output.value) {
                (view.value, view.address) =
                    (input.value, input.address + (view.address - output.address));
            }
            lives[input.value.0].iter_mut().for_each(|longer| longer.nodes.end = life.nodes.end);
        }
    }

    pub(super) fn allocate(mut self) -> Program {
        struct Slot {
            free_from: usize,
            bytes: usize,
        }
        let mut lives: Vec<_> = self
            .lives()
            .into_iter()
            .enumerate()
            .filter_map(|(value, life)| Some((value, life?)))
            .collect();
        lives.sort_by_key(|(_, life)| life.nodes.start);

        // For each value, its slot and the address that the slot's start stands for.
        let (mut slots, mut places) = (Vec::<Slot>::new(), vec![None; self.values.len()]);
        for (value, Life { nodes, bytes }) in lives {
            let index = slots.iter().take_while(|slot| slot.free_from > nodes.start).count();
            if index == slots.len() {
                slots.push(Slot { free_from: 0, bytes: 0 });
            }
            let base = bytes.start / ALIGNMENT * ALIGNMENT;
            slots[index] =
                Slot { free_from: nodes.end, bytes: slots[index].bytes.max(bytes.end - base) };
            places[value] = Some((index, base));
        }

        let (mut starts, mut arena_bytes) = (Vec::new(), 0);
        for slot in slots {
            starts.push(arena_bytes);
            arena_bytes += slot.bytes.next_multiple_of(ALIGNMENT);
        }
        for view in self.nodes.iter_mut().flat_map(Node::views_mut) {
            if let Some((slot, base)) = places[view.value.0] {
                view.address = starts[slot] + (view.address - base);
            }
        }
        Program { graph: self, arena_bytes }
    }

    /// By value; none for those that aren't movable, or that no node touches.
    fn lives(&self) -> Vec<Option<Life>> {
        let mut lives = vec![None; self.values.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            for view in node.views().filter(|view| matches!(self.storage(view), Storage::Movable)) {
                let bytes = view.bytes();
                let life = lives[view.value.0]
                    .get_or_insert(Life { nodes: index..index, bytes: bytes.clone() });
                life.nodes.end = index + 1;
                life.bytes = life.bytes.start.min(bytes.start)..life.bytes.end.max(bytes.end);
            }
        }
        lives
    }
}
