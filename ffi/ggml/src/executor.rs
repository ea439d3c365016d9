//! Running ggml's graphs on one open device: its memory, and the cache of the graphs that it has seen.

use std::ops::Range;

use qgemm::op_graph::Program;
use qgemm::{DType, Device, Graph, Result, Tensor};

use crate::memory::Memory;
use crate::step::{Step, translate};

/// Graphs are remembered until they have this many steps together, which is about a hundred of an 8B model's. A server has
/// one for each number of users, and each 256 keys of the longest of their texts.
const MOST_STEPS: usize = 65536;

pub struct Executor {
    pub memory: Memory,
    /// What all the programs keep their movable values in.
    arena: Tensor,
    /// The latest to have run comes first.
    graphs: Vec<CachedGraph>,
    /// The memory's [changes](Memory::changes) when those were planned.
    changes: u64,
}

struct CachedGraph {
    /// ggml's number for the graph, which it changes whenever it builds one anew.
    uid: Option<u64>,
    steps: Vec<Step>,
    program: Program,
    /// Capturing costs more than running, so it waits until the graph comes again.
    captured: Option<Graph>,
}

impl Executor {
    pub fn new(device: Device) -> Result<Self> {
        let arena = device.zeros(DType::I8, &[0])?;
        Ok(Self { memory: Memory::new(device), arena, graphs: Vec::new(), changes: 0 })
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
        self.memory.send_writes()?;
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
        let (cached, device) = (&mut self.graphs[0], self.memory.device());
        cached.uid = uid;
        if let Some(graph) = &cached.captured {
            return graph.launch();
        }
        // Running it first keeps the GPU busy during the capture, which takes milliseconds.
        cached.program.run(device, &self.arena)?;
        cached.captured = Some(device.capture(|device| cached.program.run(device, &self.arena))?);
        Ok(())
    }

    /// What is run for the steps of a graph.
    pub fn plan(&mut self, steps: &[Step]) -> Result<Program> {
        self.memory.send_writes()?;
        self.memory.settle(steps)?;
        self.forget_stale_graphs();
        Ok(translate(steps, &self.memory)?.optimize())
    }

    fn compute_new(&mut self, uid: Option<u64>, steps: Vec<Step>) -> Result<()> {
        let program = self.plan(&steps)?;
        self.make_room(program.arena_bytes())?;
        program.run(self.memory.device(), &self.arena)?;
        while self.graphs.iter().map(|cached| cached.steps.len().max(1)).sum::<usize>() > MOST_STEPS
        {
            self.graphs.pop();
        }
        self.graphs.insert(0, CachedGraph { uid, steps, program, captured: None });
        Ok(())
    }

    fn make_room(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.arena.shape()[0] {
            // Captured graphs would keep the old arena alive. Without them, it is freed before the new one is made.
            self.graphs.clear();
            self.arena = self.memory.device().zeros(DType::I8, &[0])?;
            // A server's batches grow a little at a time, and each new arena costs all the graphs.
            self.arena = self.memory.device().zeros(DType::I8, &[bytes + bytes / 4])?;
        }
        Ok(())
    }

    fn forget_stale_graphs(&mut self) {
        if self.changes != self.memory.changes() {
            self.changes = self.memory.changes();
            self.graphs.clear();
        }
    }
}
