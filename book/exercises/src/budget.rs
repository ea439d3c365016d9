//! Limits on what a kernel may ask of the hardware.

use simt::sim::{Counts, Operation, Profile};

use crate::failure::{Failure, Outcome};

/// A limit on one of the profiler's counts.
#[derive(Clone, Copy)]
pub enum Budget {
    NoWastedSectors,
    NoBankConflicts,
    /// At most so many requests of one kind.
    Requests(Operation, u64),
    /// At least so many products come from `dp4a`.
    Dp4aProducts(u64),
}

impl Budget {
    pub fn check(self, profile: &Profile) -> Outcome {
        match self {
            Self::NoWastedSectors => {
                at_most(profile, 0, "wasted sectors", Operation::GLOBAL, |c| {
                    c.sectors - c.sectors_needed
                })
            }
            Self::NoBankConflicts => {
                at_most(profile, 0, "bank conflicts", Operation::SHARED, |c| c.bank_conflicts)
            }
            Self::Requests(operation, most) => {
                let what = format!("{}s", operation.name());
                at_most(profile, most, &what, &[operation], |c| c.requests)
            }
            Self::Dp4aProducts(least) if profile.arithmetic.dp4a < least => {
                let done = profile.arithmetic.dp4a;
                Err(Failure::OverBudget(format!("dp4a makes {done} of the {least} products")))
            }
            Self::Dp4aProducts(_) => Ok(()),
        }
    }
}

/// Fails, with the lines that are to blame, if the `count` of these operations is over `most`.
fn at_most(
    profile: &Profile,
    most: u64,
    what: &str,
    operations: &[Operation],
    count: fn(Counts) -> u64,
) -> Outcome {
    let total = count(profile.total(operations));
    if total <= most {
        return Ok(());
    }
    let mut message = format!("{total} {what}, where {most} are allowed");
    for line in &profile.lines {
        if operations.contains(&line.operation) && count(line.counts) > 0 {
            message += &format!("\n  {}:{}: {}", line.file, line.line, count(line.counts));
        }
    }
    Err(Failure::OverBudget(message))
}
