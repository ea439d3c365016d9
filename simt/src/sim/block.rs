//! The state of one running block, or of all those of a [cluster](super::cluster).

use std::collections::VecDeque;

use super::clock::Clock;
use super::cluster::{self, MOST_THREADS, Visit};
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
    /// The cluster's number in the grid.
    pub number: u64,
    /// The place in the grid of the block with each rank.
    pub places: Vec<Dim3>,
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
    pub groups: [Vec<ThreadGroup>; Scope::ALL.len()],
    pub counters: Vec<Counter>,
    pub shared: SharedMemory,
    /// For each rank, what other clusters are known to have done.
    pub handed_over: Vec<HandedOver>,
    pub visits: Vec<Visit>,
    pub recorder: Option<Recorder>,
}

impl<'a> Block<'a> {
    pub fn new(launch: &'a Launch, number: u64) -> Self {
        let config = &launch.config;
        let (blocks, in_a_block) = (config.cluster.count() as usize, config.block.count() as usize);
        let places =
            Vec::from_iter((0..blocks).map(|rank| cluster::block_place(config, number, rank)));
        let threads = (blocks - 1) * MOST_THREADS + in_a_block;
        let members =
            Vec::from_iter((0..threads).filter(|thread| thread % MOST_THREADS < in_a_block));
        let numbers = places.iter().map(|&place| config.grid.number(place));
        Self {
            launch,
            number,
            current: 0,
            clocks: vec![Clock::new(); threads],
            steps: vec![0; threads],
            copies: vec![Copies::default(); threads],
            wgmmas: vec![Wgmmas::default(); threads],
            groups: Scope::ALL.map(|scope| scope.groups(&members)),
            runnable: members.into(),
            counters: Vec::new(),
            shared: SharedMemory::new(launch.config.shared_bytes as usize, blocks),
            handed_over: vec![HandedOver::default(); blocks],
            visits: Vec::new(),
            recorder: launch
                .tally
                .is_some()
                .then(|| Recorder::new(numbers.collect(), threads, launch.options.traces)),
            places,
        }
    }

    /// Where the thread with this number stands in the block.
    pub fn thread_place(&self, thread: usize) -> Dim3 {
        self.launch.config.block.place((thread % MOST_THREADS) as u64)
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
        let thread = Some((self.places[self.rank()], self.thread_place(self.current)));
        Box::new(Fault { kind, kernel: self.launch.kernel, thread, location: site, detail })
    }
}
