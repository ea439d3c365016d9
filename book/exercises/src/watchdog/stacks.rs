//! Asking the simulator's CPU threads where they are, by a signal that each answers with its backtrace.
//!
//! A signal handler shouldn't allocate, and these do. At worst that leaves a thread stuck with a lock that the
//! asking one needs. The program is about to end anyway, so an alarm then ends it without an answer.

use std::backtrace::Backtrace;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{mem, ptr, thread};

static WORKERS: OnceLock<Vec<usize>> = OnceLock::new();
static ANSWERS: Mutex<Vec<Backtrace>> = Mutex::new(Vec::new());
static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);

extern "C" fn answer(signal: libc::c_int) {
    let backtrace = Backtrace::force_capture();
    if let Ok(mut answers) = ANSWERS.lock() {
        answers.push(backtrace);
    }
    if signal != libc::SIGUSR1 {
        HAS_OVERFLOWED.store(true, Ordering::Release);
        // Returning would only repeat the fault.
        loop {
            thread::sleep(Duration::from_secs(1));
        }
    }
}

/// Makes the calling thread ready to answer, and returns its handle.
fn prepare_thread() -> usize {
    // A thread that has run out of stack needs another one to say so.
    let spare = vec![0_u8; 1 << 20].leak();
    let stack =
        libc::stack_t { ss_sp: spare.as_mut_ptr().cast(), ss_flags: 0, ss_size: spare.len() };
    // SAFETY: the stack is never freed, and nothing else uses it.
    unsafe {
        libc::sigaltstack(&stack, ptr::null_mut());
        libc::pthread_self() as usize
    }
}

/// Call it while the simulator is idle.
pub fn prepare() {
    WORKERS.get_or_init(|| {
        for signal in [libc::SIGUSR1, libc::SIGSEGV, libc::SIGBUS] {
            // SAFETY: all zeros are a valid `sigaction`, and the handler has the type that these flags imply.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                (action.sa_sigaction, action.sa_flags) =
                    (answer as *const () as usize, libc::SA_ONSTACK);
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
        simt::sim::on_workers(|| rayon::broadcast(|_| prepare_thread()))
    });
}

pub fn has_overflowed() -> bool {
    HAS_OVERFLOWED.load(Ordering::Acquire)
}

/// The innermost line under `folder` at which any of the threads is.
pub fn line_in(folder: &str) -> Option<String> {
    const SECONDS_TO_ANSWER: u32 = 5;
    // SAFETY: it only sets a timer, whose signal ends the program.
    unsafe { libc::alarm(SECONDS_TO_ANSWER) };
    for &worker in WORKERS.get()? {
        // SAFETY: the simulator's threads live as long as the program.
        unsafe { libc::pthread_kill(worker as libc::pthread_t, libc::SIGUSR1) };
    }
    thread::sleep(Duration::from_millis(500));
    let answers = mem::take(&mut *ANSWERS.try_lock().ok()?);
    let frames = String::from_iter(answers.iter().map(Backtrace::to_string));
    let place = frames.lines().find(|line| line.contains(folder))?;
    Some(place.trim().trim_start_matches("at ").trim_start_matches("./").into())
}
