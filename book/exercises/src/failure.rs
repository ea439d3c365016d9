//! What can be wrong with a learner's kernel.

/// Why an exercise isn't solved yet.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("wrong result: {0}")]
    Wrong(String),
    #[error("the result is right, but not made as the task asks: {0}")]
    OverBudget(String),
    #[error("the launch has {0} threads, which is far more than there is work for")]
    TooManyThreads(u64),
    #[error("no GPU takes what your `launch` returns: {0}")]
    BadLaunch(String),
    #[error(transparent)]
    Device(#[from] launch::Error),
}

impl Failure {
    /// Whether it is the kernel's fault, and not the machine's.
    pub fn is_the_learners(&self) -> bool {
        !matches!(self, Self::Device(error) if !matches!(error, launch::Error::Fault(_)))
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;
