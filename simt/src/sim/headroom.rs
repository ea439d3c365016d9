//! Stopping a launch before the host's memory is all gone.
//!
//! The simulator's records are many small allocations, and Rust aborts the process if one fails. So
//! wherever they grow, it asks now and then whether a good deal more could still be had.

use std::cell::Cell;
use std::hint::black_box;

use super::fault::{Checked, exhausted};

/// More than all workers together can take between two of their checks.
const HEADROOM_BYTES: usize = 48 << 20;
const BYTES_BETWEEN_CHECKS: usize = 2 << 20;

thread_local! {
    static UNCHECKED_BYTES: Cell<usize> = const { Cell::new(BYTES_BETWEEN_CHECKS) };
}

/// Fails unless there is room for `bytes`, with plenty to spare.
#[inline]
pub fn claim(bytes: usize) -> Checked {
    let unchecked = UNCHECKED_BYTES.get().saturating_add(bytes);
    UNCHECKED_BYTES.set(unchecked);
    if unchecked < BYTES_BETWEEN_CHECKS { Ok(()) } else { check(bytes) }
}

#[cold]
fn check(bytes: usize) -> Checked {
    let mut trial = Vec::<u8>::new();
    let outcome = trial.try_reserve_exact(bytes.saturating_add(HEADROOM_BYTES));
    // An allocation that nothing looks at would be optimized away.
    black_box(&mut trial);
    outcome.map_err(|_| exhausted("the host is out of memory for its record of the accesses"))?;
    UNCHECKED_BYTES.set(0);
    Ok(())
}
