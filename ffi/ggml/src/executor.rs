//! Running ggml's graphs on one open device: its memory, and the cache of the graphs that it has seen.

use std::ops::Range;

use qgemm::{Device, Graph, Result};

use crate::fuse::fuse;
use crate::memory::Memory;
use crate::merge::merge;
use crate::step::Step;

/// For the outputs that [`merge`] moves: enough for each layer of a 70B model.
const ARENA_BYTES: usize = 8 << 20;
/// Graphs are remembered until they have this many steps together, which is about ten of an 8B model's.
const MOST_STEPS: usize = 8192;

pub struct Executor {
    pub memory: Memory,
    arena: Range<usize>,
    /// The latest to have run comes first.
    graphs: Vec<CachedGraph>,
    /// The memory's [changes](Memory::changes) when those were planned.
    changes: u64,
}

struct CachedGraph {
    /// ggml's number for the graph, which it changes whenever it builds one anew.
    uid: Option<u64>,
    steps: Vec<Step>,
    plan: Vec<Step>,
    /// Capturing costs more than running, so it waits until the graph comes again.
    captured: Option<Graph>,
}

impl Executor {
    pub fn new(device: Device) -> Result<Self> {
        let mut memory = Memory::new(device);
        let start = memory.allocate(ARENA_BYTES)?;
        Ok(Self { memory, arena: start..start + ARENA_BYTES, graphs: Vec::new(), changes: 0 })
    }

    pub fn free(&mut self, buffer: Range<usize>) {
        self.memory.free(buffer);
        // A captured graph would keep the buffer alive.
        self.forget_stale_graphs();
    }

    /// Starts a graph. Its steps are `read` only if its `uid` is new.
    pub fn compute(
        &mut self,
        uid: Option<u64>,
        read: impl FnOnce() -> Result<Vec<Step>>,
    ) -> Result<()> {
        self.forget_stale_graphs();
        let index = match self.graphs.iter().position(|cached| uid.is_some() && cached.uid == uid) {
            Some(index) => index,
            None => {
                let steps = read()?;
                match self.graphs.iter().position(|cached| cached.steps == steps) {
                    Some(index) => index,
                    None => return self.compute_new(uid, steps),
                }
            }
        };
        self.graphs[..=index].rotate_right(1);
        let (cached, memory) = (&mut self.graphs[0], &self.memory);
        cached.uid = uid;
        if let Some(graph) = &cached.captured {
            return graph.launch();
        }
        // Running it first keeps the GPU busy during the capture, which takes milliseconds.
        run(&cached.plan, memory.device(), memory)?;
        cached.captured =
            Some(memory.device().capture(|device| run(&cached.plan, device, memory))?);
        Ok(())
    }

    /// The steps that are run for those of a graph.
    pub fn plan(&mut self, steps: &[Step]) -> Result<Vec<Step>> {
        self.memory.settle(steps)?;
        self.forget_stale_graphs();
        Ok(merge(fuse(steps), &self.memory, self.arena.clone()))
    }

    fn compute_new(&mut self, uid: Option<u64>, steps: Vec<Step>) -> Result<()> {
        let plan = self.plan(&steps)?;
        run(&plan, self.memory.device(), &self.memory)?;
        while self.graphs.iter().map(|cached| cached.steps.len().max(1)).sum::<usize>() > MOST_STEPS
        {
            self.graphs.pop();
        }
        self.graphs.insert(0, CachedGraph { uid, steps, plan, captured: None });
        Ok(())
    }

    fn forget_stale_graphs(&mut self) {
        if self.changes != self.memory.changes() {
            self.changes = self.memory.changes();
            self.graphs.clear();
        }
    }
}

fn run(plan: &[Step], device: &Device, memory: &Memory) -> Result<()> {
    plan.iter().try_for_each(|step| step.run(device, memory))
}
