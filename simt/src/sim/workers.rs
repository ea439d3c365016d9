//! The CPU threads that blocks run on.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::{env, io, panic, process, ptr, thread};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// Each worker keeps up to 1024 guarded stacks, and systems limit the mappings of a process.
const MOST_WORKERS: usize = 16;

/// A child of `fork` inherits the pool but none of its threads, so a pool names the process that it is of.
struct Workers {
    process: u32,
    pool: ThreadPool,
}

/// What it points to is never freed. It has no lock, since a `fork` might happen while one is held.
static WORKERS: AtomicPtr<Workers> = AtomicPtr::new(ptr::null_mut());

fn pool() -> io::Result<&'static ThreadPool> {
    loop {
        let known = WORKERS.load(Ordering::Acquire);
        // SAFETY: it is null, or points to a value that lives for ever.
        match unsafe { known.as_ref() } {
            Some(workers) if workers.process == process::id() => return Ok(&workers.pool),
            _ => {}
        }
        let new = Box::into_raw(Box::new(Workers { process: process::id(), pool: new_pool()? }));
        if WORKERS.compare_exchange(known, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: another thread was first, so nothing else has this pointer.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}

fn new_pool() -> io::Result<ThreadPool> {
    // Asking rayon for its usual number would start its global pool as well.
    let asked = env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok());
    let usual = thread::available_parallelism().map_or(1, usize::from);
    let threads = asked.filter(|&threads| threads > 0).unwrap_or(usual).min(MOST_WORKERS);
    let builder =
        ThreadPoolBuilder::new().num_threads(threads).thread_name(|i| format!("simt-{i}"));
    builder.build().map_err(|cause| io::Error::other(format!("can't start threads: {cause}")))
}

/// Starts the simulator's threads unless this process has them, or says why it can't.
pub fn start_workers() -> io::Result<()> {
    pool().map(drop)
}

/// Runs `work` in the simulator's own rayon pool, while the calling thread does nothing else.
///
/// That makes it safe to hold a lock around the call, even on a worker of another pool.
///
/// # Panics
///
/// If the threads can't start, which [`start_workers`] reports as an error.
pub fn on_workers<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let pool = pool().unwrap_or_else(|error| panic!("{error}"));
    if rayon::current_thread_index().is_none() || pool.current_thread_index().is_some() {
        return pool.install(work);
    }
    // While it waits in `install`, a worker runs its own pool's jobs, and one might want the same lock.
    let outcome = thread::scope(|scope| scope.spawn(|| pool.install(work)).join());
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}
