//! Which rows a persistent block takes next. The rows of a head that it has at a time are an *item*.
//!
//! With a causal mask, late tokens take far longer than early ones. So the items are in order of falling length, and
//! a block that has ended one takes the first that is left: all then finish within one short item of each other.
//!
//! But blocks that run together should read the same keys, which then come from the L2 cache. So that order is only
//! within a *section* of as many heads as the cache can hold.

use simt::{GlobalMut, Parameter, thread};

use super::height;
use crate::attention::Problem;
use crate::attention::rows::BlockRows;
use crate::divisor::Divisor;

/// The items of one attention.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct RowSchedule {
    /// How many items have been ended. It starts at zero, and ends at zero again.
    ended: GlobalMut<u32>,
    /// How many there are.
    pub items: u32,
    heads_in_section: Divisor,
    items_in_section: Divisor,
}

impl RowSchedule {
    /// For a kernel that may use this `counter`.
    pub fn new(problem: &Problem, counter: GlobalMut<u32>) -> Self {
        /// What the L2 cache of a Hopper card holds, beside the queries and the outputs.
        const SECTION_BYTES: u64 = 32 << 20;
        let heads = problem.batches.get() * problem.kv_heads.get();
        let head_bytes =
            2 * u64::from(problem.keys) * u64::from(problem.key_size + problem.value_size);
        let that_fit = (SECTION_BYTES / head_bytes.max(1)).min(heads.into()) as u32;
        let in_section =
            (1..=that_fit).rev().find(|&count| heads.is_multiple_of(count)).unwrap_or(1);
        let items = BlockRows::blocks(problem, height(problem.key_size));
        Self {
            ended: counter,
            items,
            heads_in_section: Divisor::new(in_section),
            items_in_section: Divisor::new(items / heads * in_section),
        }
    }

    /// The one that the calling block starts with.
    #[inline]
    pub(super) fn first_item() -> u32 {
        thread::block_idx_x()
    }

    /// The first that no block has taken. One thread calls this once for each item of its block.
    #[inline]
    pub(super) fn take_item(self) -> u32 {
        let before = self.ended.atomic_add(0_u32, 1);
        if before + 1 == self.items {
            self.ended.atomic_exchange(0_u32, 0);
        }
        thread::grid_dim_x() + before
    }

    /// The rows of `item`.
    #[inline]
    pub(super) fn rows<const D: u32>(self, problem: &Problem, item: u32) -> BlockRows {
        let (section, in_section) = self.items_in_section.divide(item);
        let (from_last, head) = self.heads_in_section.divide(in_section);
        let (batch, kv_head) =
            problem.kv_heads.divide(section * self.heads_in_section.get() + head);
        BlockRows::of_head(problem, height(D), [batch, kv_head], from_last)
    }
}
