//! The state of one running block.

use std::collections::VecDeque;

use super::clock::Clock;
use super::collectives::{Scope, ThreadGroup};
use super::counters::Counter;
use super::fault::{Checked, Mistake, mistake};
use super::grid_counters::HandedOver;
use super::launch::Launch;
use super::memory::{Copies, SharedMemory};
use super::profile::{Call, Instruction, Operation, Recorder};
use super::wgmma::Wgmmas;
use super::{Fault, FaultKind, Site};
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
    /// The accesses, barriers and shuffles of each thread so far.
    steps: Vec<u64>,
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
            steps: vec![0; threads],
            copies: vec![Copies::default(); threads],
            wgmmas: vec![Wgmmas::default(); threads],
            groups: Scope::ALL.map(|scope| scope.groups(threads)),
            counters: Vec::new(),
            shared: SharedMemory::new(launch.config.shared_bytes as usize),
            handed_over: HandedOver::default(),
            recorder: launch
                .tally
                .is_some()
                .then(|| Recorder::new(number, threads, launch.options.traces)),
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

    /// For the profile: the current thread makes a call.
    #[inline]
    pub fn note_call(&mut self, call: Call) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record_call(call);
        }
    }

    /// Counts an access, a barrier or a shuffle of the current thread, which may be one too many.
    #[inline]
    pub fn count_step(&mut self, site: Site) -> Checked {
        let (steps, most) = (&mut self.steps[self.current], self.launch.options.most_steps);
        *steps += 1;
        if *steps <= most {
            return Ok(());
        }
        let detail = format_args!("this thread has made {most} accesses, barriers and shuffles");
        mistake(FaultKind::Endless, site, detail)
    }

    /// `mistake`, as made by the current thread.
    pub fn fault(&self, Mistake { kind, site, detail }: Mistake) -> Box<Fault> {
        let thread = Some((self.place, self.thread_place(self.current)));
        Box::new(Fault { kind, kernel: self.launch.kernel, thread, location: site, detail })
    }
}
