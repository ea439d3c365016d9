//! Vector clocks: what each thread of a block knows to have happened.
//!
//! The *agents* of a block are its threads, followed by one for each `mbarrier`, which stands for the
//! copies that complete on it. A thread's life is cut into epochs by its barriers and fences, and an
//! `mbarrier`'s by its phases.

use std::rc::Rc;

/// An epoch for each agent. Whoever has the same shares one copy.
#[derive(Clone, Default)]
struct Epochs(Rc<Vec<u32>>);

impl Epochs {
    fn reach(&self, agent: usize, epoch: u32) -> bool {
        self.0.get(agent).is_some_and(|&latest| epoch <= latest)
    }

    fn set(&mut self, agent: usize, epoch: u32) {
        let epochs = Rc::make_mut(&mut self.0);
        epochs.resize(epochs.len().max(agent + 1), 0);
        epochs[agent] = epoch;
    }

    fn join(&mut self, other: &Self) {
        if self.0.is_empty() {
            *self = other.clone();
        } else if !self.is_copy_of(other) {
            let epochs = Rc::make_mut(&mut self.0);
            epochs.resize(epochs.len().max(other.0.len()), 0);
            for (ours, &theirs) in epochs.iter_mut().zip(&*other.0) {
                *ours = theirs.max(*ours);
            }
        }
    }

    fn is_copy_of(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Default)]
pub struct Knowledge {
    /// For each agent, its latest epoch that has happened.
    happened: Epochs,
    /// The same, as of the latest `fence_async`: that is what TMA and `wgmma` can see.
    fenced: Epochs,
    /// Whether the previous kernel has ended.
    pub previous_kernel: bool,
}

impl Knowledge {
    pub fn has(&self, agent: usize, epoch: u32) -> bool {
        self.happened.reach(agent, epoch)
    }

    pub fn has_fenced(&self, agent: usize, epoch: u32) -> bool {
        self.fenced.reach(agent, epoch)
    }

    pub fn epochs(&self) -> &[u32] {
        &self.happened.0
    }

    pub fn add(&mut self, agent: usize, epoch: u32) {
        self.happened.set(agent, epoch);
    }

    fn join(&mut self, other: &Self) {
        self.happened.join(&other.happened);
        self.fenced.join(&other.fenced);
        self.previous_kernel |= other.previous_kernel;
    }

    fn is_copy_of(&self, other: &Self) -> bool {
        self.happened.is_copy_of(&other.happened)
            && self.fenced.is_copy_of(&other.fenced)
            && self.previous_kernel == other.previous_kernel
    }
}

#[derive(Clone)]
pub struct Clock {
    pub epoch: u32,
    pub known: Knowledge,
}

impl Clock {
    pub fn new() -> Self {
        Self { epoch: 1, known: Knowledge::default() }
    }

    /// A `fence_async` by this clock's `thread`. It covers the thread's own stores, and those that it knows of.
    pub fn fence(&mut self, thread: usize) {
        self.known.fenced = self.known.happened.clone();
        self.known.fenced.set(thread, self.epoch);
        self.epoch += 1;
    }
}

/// What the threads that arrive at a barrier leave for those that go on from it.
#[derive(Default)]
pub struct Handover {
    pub knowledge: Knowledge,
    /// The lanes of a warp mostly know the same, so each step remembers its latest work.
    last_given: Knowledge,
    last_taken: Option<(Knowledge, Knowledge)>,
}

impl Handover {
    /// Adds all that `thread` knows and has done.
    pub fn give(&mut self, thread: usize, clock: &mut Clock) {
        if !clock.known.is_copy_of(&self.last_given) {
            self.knowledge.join(&clock.known);
            self.last_given = clock.known.clone();
        }
        self.knowledge.add(thread, clock.epoch);
        clock.epoch += 1;
    }

    /// Tells a thread all that was given. Nothing may be given after this.
    pub fn take(&mut self, clock: &mut Clock) {
        if !self.last_taken.as_ref().is_some_and(|(before, _)| before.is_copy_of(&clock.known)) {
            let mut after = self.knowledge.clone();
            after.join(&clock.known);
            self.last_taken = Some((clock.known.clone(), after));
        }
        if let Some((_, after)) = &self.last_taken {
            clock.known = after.clone();
        }
    }

    /// A barrier among `clocks`, which belong to the threads from `first` on.
    pub fn among(clocks: &mut [Clock], first: usize) {
        let mut handover = Self::default();
        (first..).zip(&mut *clocks).for_each(|(thread, clock)| handover.give(thread, clock));
        // Each has given all that it knew, so there is nothing to join.
        clocks.iter_mut().for_each(|clock| clock.known = handover.knowledge.clone());
    }
}
