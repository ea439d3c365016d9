//! Ending a simulated launch that the simulator can't end by itself.
//!
//! The simulator stops a thread that makes too many accesses. But a loop that calls nothing of `simt`'s never
//! gives it the chance, and an array that is too large for a thread's stack crashes it.

#[cfg(unix)]
mod stacks;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{process, thread};

/// Over ten times what the slowest right answer takes.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);
/// A part of the path of each file that has kernels.
const KERNELS: &str = if cfg!(test) { "src/tests.rs" } else { "kernels/src/s" };

/// Runs `launch`. If that hangs or overflows a stack, this says where, and ends the program.
pub fn guard<R>(kernel: &'static str, launch: impl FnOnce() -> R) -> R {
    stacks::prepare();
    let (still_running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        let start = Instant::now();
        while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            let what = if stacks::has_overflowed() {
                "has run out of stack. Is there a huge array, or an endless recursion?"
            } else if start.elapsed() > PATIENCE {
                "is still running after five seconds. Is there a loop that never ends?"
            } else {
                continue;
            };
            println!("The kernel `{kernel}` {what}");
            stacks::line_in(KERNELS).inspect(|line| println!("It is at {line}"));
            process::exit(1);
        }
    });
    let outcome = launch();
    drop(still_running);
    outcome
}

/// Without signals, a hang is still ended, but its line stays unknown.
#[cfg(not(unix))]
mod stacks {
    pub fn prepare() {}

    pub fn has_overflowed() -> bool {
        false
    }

    pub fn line_in(_folder: &str) -> Option<String> {
        None
    }
}
