//! The CPU threads that blocks run on.

use std::sync::LazyLock;
use std::{panic, thread};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// Each worker keeps up to 1024 guarded stacks, and systems limit the mappings of a process.
const MOST_WORKERS: usize = 16;

static WORKERS: LazyLock<ThreadPool> = LazyLock::new(|| {
    let workers =
        ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(MOST_WORKERS));
    workers
        .thread_name(|i| format!("simt-{i}"))
        .build()
        .expect("the system refuses to start more threads")
});

/// Runs `work` in the simulator's own rayon pool, while the calling thread does nothing else.
///
/// That makes it safe to hold a lock around the call, even on a worker of another pool.
pub fn on_workers<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if rayon::current_thread_index().is_none() || WORKERS.current_thread_index().is_some() {
        return WORKERS.install(work);
    }
    // While it waits in `install`, a worker runs its own pool's jobs, and one might want the same lock.
    let outcome = thread::scope(|scope| scope.spawn(|| WORKERS.install(work)).join());
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}
