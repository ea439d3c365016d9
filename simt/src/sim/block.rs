//! The state of one running block.

use std::collections::VecDeque;

use super::clock::Clock;
use super::collectives::{Scope, ThreadGroup};
use super::counters::Counter;
use super::fault::Mistake;
use super::grid_counters::HandedOver;
use super::launch::Launch;
use super::memory::{Copies, SharedMemory};
use super::profile::{Instruction, Operation, Recorder};
use super::wgmma::Wgmmas;
use super::{Fault, Site};
use crate::Dim3;

pub struct Block<'a> {
    pub launch: &'a Launch,
    /// The block's number in the grid.
    pub number: u64,
    pub place: Dim3,
    /// The number of the thread whose turn it is.
    pub current: usize,
    /// The threads that could go on, in the order in which they will.
    pub runnable: VecDeque<usize>,
    pub clocks: Vec<Clock>,
    pub copies: Vec<Copies>,
    pub wgmmas: Vec<Wgmmas>,
    /// The groups of each [`Scope`].
    pub groups: [Vec<ThreadGroup>; 3],
    pub counters: Vec<Counter>,
    pub shared: SharedMemory,
    /// What other blocks are known to have done.
    pub handed_over: HandedOver,
    pub recorder: Option<Recorder>,
}

impl<'a> Block<'a> {
    pub fn new(launch: &'a Launch, number: u64) -> Self {
        let threads = launch.config.block.count() as usize;
        Self {
            launch,
            number,
            place: launch.config.grid.place(number),
            current: 0,
            runnable: (0..threads).collect(),
            clocks: vec![Clock::new(); threads],
            copies: vec![Copies::default(); threads],
            wgmmas: vec![Wgmmas::default(); threads],
            groups: Scope::ALL.map(|scope| scope.groups(threads)),
            counters: Vec::new(),
            shared: SharedMemory::new(launch.config.shared_bytes as usize),
            handed_over: HandedOver::default(),
            recorder: launch.tally.is_some().then(|| Recorder::new(number, threads)),
        }
    }

    /// Where the thread with this number stands in the block.
    pub fn thread_place(&self, thread: usize) -> Dim3 {
        self.launch.config.block.place(thread as u64)
    }

    /// For the profile: the current thread runs `instruction` on each part of `bytes` bytes.
    #[inline]
    pub fn note_access(&mut self, instruction: Instruction, address: u64, bytes: usize) {
        let Some(recorder) = &mut self.recorder else { return };
        for offset in (0..bytes as u64).step_by(instruction.width) {
            recorder.record(self.current, instruction, address + offset);
        }
    }

    /// For the profile: the current thread runs an operation that has no address.
    #[inline]
    pub fn note(&mut self, site: Site, operation: Operation) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(self.current, Instruction::new(site, operation, 0), 0);
        }
    }

    /// `mistake`, as made by the current thread.
    pub fn fault(&self, Mistake { kind, site, detail }: Mistake) -> Box<Fault> {
        let thread = Some((self.place, self.thread_place(self.current)));
        Box::new(Fault { kind, kernel: self.launch.kernel, thread, location: site, detail })
    }
}
