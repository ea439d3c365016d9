//! What can be wrong with a learner's kernel.

use simt::sim::FaultKind;

/// Why an exercise isn't solved yet.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("wrong result: {0}")]
    Wrong(String),
    #[error("right, but over budget: {0}")]
    OverBudget(String),
    #[error(transparent)]
    Device(#[from] launch::Error),
}

/// A [`Failure`] without its particulars.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Wrong,
    OverBudget,
    Fault(FaultKind),
}

impl Failure {
    /// There is none if the kernel isn't to blame.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Wrong(_) => Some(Reason::Wrong),
            Self::OverBudget(_) => Some(Reason::OverBudget),
            Self::Device(launch::Error::Fault(fault)) => Some(Reason::Fault(fault.kind)),
            Self::Device(_) => None,
        }
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;
