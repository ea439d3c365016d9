//! Real GPUs, through `cust` and CUDA's driver.

mod capture;
mod context;
mod discover;
mod driver;
mod event;
mod kernel;
mod stream;
mod tensor_map;

use std::fmt::Display;

pub use context::current_context;
use cust::error::CudaResult;
pub use discover::{check_usable, list, open, open_stream};

use crate::{Error, Result};

/// A call to the driver, made directly or through `cust`.
trait Call<T> {
    /// Its result; a failure says what it was doing: `action` follows "failed to".
    fn to(self, action: impl Display) -> Result<T>;
}

impl<T> Call<T> for CudaResult<T> {
    fn to(self, action: impl Display) -> Result<T> {
        // `cust` reports codes that it doesn't know as one, so ask the forwarders what it was.
        self.map_err(|_| failure(action, driver::last_failure()))
    }
}

impl Call<()> for driver::Status {
    fn to(self, action: impl Display) -> Result<()> {
        if self == driver::SUCCESS { Ok(()) } else { Err(failure(action, self)) }
    }
}

fn failure(action: impl Display, status: driver::Status) -> Error {
    Error::Driver { action: action.to_string(), reason: driver::describe(status) }
}
