//! Buffers as large as an input says, with an error rather than an abort if there is no room.

use anyhow::{Result, anyhow};
use bytemuck::Zeroable;
use bytemuck::allocation::try_zeroed_vec;

use crate::text::binary_size;

/// `count` zeros. The system backs them with memory only as they are written.
pub fn zeroed<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    let size = || binary_size(count.saturating_mul(size_of::<T>()) as u64);
    try_zeroed_vec(count)
        .map_err(|()| anyhow!("out of memory on the host: can't allocate {}", size()))
}

/// An empty vector with room for `count` values.
pub fn reserved<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    let mut values = zeroed(count)?;
    values.clear();
    Ok(values)
}
