//! What saving needs of the whole process: its signals, and its standard output.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, PoisonError};

use libc::{SIG_IGN, SIGINT, SIGTERM, c_int, sighandler_t};

/// Those that ask a process to stop.
const SIGNALS: &[c_int] = cfg_select! {
    unix => { &[SIGINT, SIGTERM, libc::SIGHUP] }
    _ => { &[SIGINT, SIGTERM] }
};

/// The signal that is waiting, or 0.
static WAITING: AtomicI32 = AtomicI32::new(0);
/// How many postponements there are, and the handlers from before the first.
static POSTPONEMENTS: Mutex<(usize, Vec<(c_int, sighandler_t)>)> = Mutex::new((0, Vec::new()));

/// While one of these lives, Ctrl-C and its like wait. They take effect when the last is dropped.
pub struct Postponement(());

impl Postponement {
    pub fn begin() -> Self {
        extern "C" fn remember(signal: c_int) {
            WAITING.store(signal, Ordering::SeqCst);
        }

        let (count, handlers) = &mut *POSTPONEMENTS.lock().unwrap_or_else(PoisonError::into_inner);
        if *count == 0 {
            for &signal in SIGNALS {
                // SAFETY: the handler only stores to an atomic.
                match unsafe { libc::signal(signal, remember as *const () as sighandler_t) } {
                    // SAFETY: ignoring runs no code. It is what `nohup` has asked for.
                    SIG_IGN => _ = unsafe { libc::signal(signal, SIG_IGN) },
                    before => handlers.push((signal, before)),
                }
            }
        }
        *count += 1;
        Self(())
    }

    /// Fails if a signal is waiting, so that the work is given up and cleared away.
    pub fn check() -> io::Result<()> {
        let is_waiting = WAITING.load(Ordering::SeqCst) != 0;
        if is_waiting { Err(io::Error::other("interrupted")) } else { Ok(()) }
    }
}

impl Drop for Postponement {
    fn drop(&mut self) {
        let (count, handlers) = &mut *POSTPONEMENTS.lock().unwrap_or_else(PoisonError::into_inner);
        *count -= 1;
        if *count > 0 {
            return;
        }
        for (signal, before) in handlers.drain(..) {
            // SAFETY: it was this signal's handler.
            unsafe { libc::signal(signal, before) };
        }
        if let signal @ 1.. = WAITING.swap(0, Ordering::SeqCst) {
            // SAFETY: this does what the signal would have done when it came.
            unsafe { libc::raise(signal) };
        }
    }
}

/// Makes a write past `ulimit -f` an error, where it would have killed the process.
pub fn survive_file_size_limit() {
    #[cfg(unix)]
    // SAFETY: ignoring runs no code.
    unsafe {
        libc::signal(libc::SIGXFSZ, SIG_IGN)
    };
}

/// Standard output, for the caller alone: the rest of the process gets standard error in its place.
pub fn take_stdout() -> io::Result<File> {
    cfg_select! {
        unix => {
            use std::os::fd::AsFd;

            let stdout = io::stdout().as_fd().try_clone_to_owned()?;
            // SAFETY: both descriptors stay open, as the standard library expects of them.
            match unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(stdout.into()),
            }
        }
        _ => { Err(io::Error::other("only Unix systems can save to standard output")) }
    }
}
