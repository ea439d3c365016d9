//! Vector clocks: what each thread of a block knows to have happened.

use std::rc::Rc;

/// A thread's life is cut into epochs by the barriers that it passes.
#[derive(Clone)]
pub struct Clock {
    pub epoch: u32,
    /// For each thread of the block, its latest epoch that happened before this thread's present.
    /// Threads that leave a barrier together share one copy.
    known: Rc<[u32]>,
    /// Whether the previous kernel's end happened before this thread's present.
    pub knows_previous_kernel: bool,
}

impl Clock {
    /// The clock with which each of a block's `threads` starts.
    pub fn new(threads: usize) -> Self {
        Self { epoch: 1, known: vec![0; threads].into(), knows_previous_kernel: false }
    }

    /// Whether all that `thread` did in `epoch` happened before this thread's present.
    pub fn knows(&self, thread: usize, epoch: u32) -> bool {
        epoch <= self.known[thread]
    }

    /// A barrier among `clocks`, which belong to the threads from `first` on: each learns all that
    /// the others know and have done.
    pub fn meet(clocks: &mut [Self], first: usize) {
        let mut known = clocks[0].known.to_vec();
        for pair in clocks.windows(2).filter(|pair| !Rc::ptr_eq(&pair[0].known, &pair[1].known)) {
            for (ours, &theirs) in known.iter_mut().zip(&*pair[1].known) {
                *ours = theirs.max(*ours);
            }
        }
        for (epoch, clock) in known[first..].iter_mut().zip(&*clocks) {
            *epoch = clock.epoch;
        }
        let known: Rc<[u32]> = known.into();
        let knows_previous_kernel = clocks.iter().any(|clock| clock.knows_previous_kernel);
        for clock in clocks {
            *clock = Self { epoch: clock.epoch + 1, known: known.clone(), knows_previous_kernel };
        }
    }
}
