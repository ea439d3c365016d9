//! What can go wrong.

/// The result of this crate's fallible functions.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. The message names the cause, and the remedy where there is one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A GPU was asked for, and there is none that can be used.
    #[error("no usable GPU: {0}")]
    NoGpu(String),
    /// The driver is older than the kernels need.
    #[error("{}", launch::Error::OldDriver { found: *found, needed: *needed, tier: *tier })]
    #[non_exhaustive]
    OldDriver {
        /// The (major, minor) CUDA version of the driver.
        found: (u32, u32),
        /// The oldest that would do.
        needed: (u32, u32),
        /// The tier that needs it.
        tier: simt::Tier,
    },
    /// An allocation failed.
    #[error("{}", launch::Error::OutOfMemory { device: device.clone(), bytes: *bytes, free: *free })]
    #[non_exhaustive]
    OutOfMemory {
        /// Which device, as [`DeviceSpec`](crate::DeviceSpec) spells it.
        device: String,
        /// The size that was asked for.
        bytes: usize,
        /// How many bytes were free, where that is known.
        free: Option<usize>,
    },
    /// Shapes or sizes don't fit together.
    #[error("{0}")]
    Shape(String),
    /// An op or a kernel doesn't exist for a type.
    #[error("{0}")]
    Unsupported(String),
    /// Some other argument or setting is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The driver reported an error. After one in a kernel, the process can't use that GPU again.
    #[error("CUDA failed to {action}: {reason}")]
    #[non_exhaustive]
    Driver {
        /// What was being done.
        action: String,
        /// The driver's name for the error.
        reason: String,
    },
    /// The simulator caught a mistake in a kernel.
    #[error(transparent)]
    Fault(#[from] Box<simt::sim::Fault>),
    /// A file that isn't GGUF is unreadable, or lacks what was asked for.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    File {
        /// Which file.
        path: std::path::PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A GGUF file is unreadable, or lacks a tensor.
    #[error(transparent)]
    Gguf(#[from] compat::gguf::Error),
}

impl From<launch::Error> for Error {
    fn from(error: launch::Error) -> Self {
        use launch::Error::*;
        match error {
            NoGpu(reason) => Self::NoGpu(reason),
            OldDriver { found, needed, tier } => Self::OldDriver { found, needed, tier },
            OutOfMemory { device, bytes, free } => Self::OutOfMemory { device, bytes, free },
            Shape(message) => Self::Shape(message),
            Unsupported(message) => Self::Unsupported(message),
            Driver { action, reason } => Self::Driver { action, reason },
            Fault(fault) => Self::Fault(fault),
            Op(error) => {
                error.downcast().map_or_else(|other| Self::Invalid(other.to_string()), |ours| *ours)
            }
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl From<checkpoint::Error> for Error {
    fn from(error: checkpoint::Error) -> Self {
        use checkpoint::Error::*;
        match error {
            File { path, reason } => Self::File { path, reason },
            Tensor(error) => Self::Gguf(error),
            Shape(message) => Self::Shape(message),
            Unsupported(message) => Self::Unsupported(message),
            Invalid(message) => Self::Invalid(message),
        }
    }
}

/// Returns an error of the variant that holds a message, unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $variant:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::$variant(format!($($message)+)));
        }
    };
}

pub(crate) use ensure;

/// `count` zeros in host memory, or an error rather than an abort if there is no room.
pub fn host_buffer<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>());
    let out_of_memory = |()| Error::OutOfMemory { device: "the host".into(), bytes, free: None };
    bytemuck::allocation::try_zeroed_vec(count).map_err(out_of_memory)
}
