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
    #[error(
        "the NVIDIA driver supports CUDA {}.{}, but {tier} kernels need CUDA {}.{} or newer; update the driver",
        found.0, found.1, needed.0, needed.1
    )]
    OldDriver {
        /// The (major, minor) CUDA version of the driver.
        found: (u32, u32),
        /// The oldest that would do.
        needed: (u32, u32),
        /// The tier that needs it.
        tier: simt::Tier,
    },
    /// An allocation failed.
    #[error(
        "out of memory on {device}: can't allocate {bytes} bytes{}",
        free.map(|free| format!(" ({free} are free)")).unwrap_or_default()
    )]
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
    /// The device can't do this.
    #[error("{0}")]
    Unsupported(String),
    /// Some other argument or setting is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The driver reported an error. After one in a kernel, the process can't use that GPU again.
    #[error("CUDA failed to {action}: {reason}")]
    Driver {
        /// What was being done.
        action: String,
        /// The driver's name for the error.
        reason: String,
    },
    /// The simulator caught a mistake in a kernel.
    #[error(transparent)]
    Fault(#[from] Box<simt::sim::Fault>),
    /// An op that was [submitted](crate::Device::submit) failed with an error of its own.
    #[error(transparent)]
    Op(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn runs_no_kernels() -> Self {
        Self::Unsupported("the cpu device runs no kernels; use sim or gpu".into())
    }
}

impl From<simt::MissingPtx> for Error {
    fn from(missing: simt::MissingPtx) -> Self {
        Self::Unsupported(missing.to_string())
    }
}

/// Returns an error of the variant that holds a message, unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $variant:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::$variant(format!($($message)+)).into());
        }
    };
}

pub(crate) use ensure;
