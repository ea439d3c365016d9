//! The ops of a [`Device`](crate::Device). Each checks its arguments, and then submits work that can
//! no longer go out of bounds.

pub mod attention;
pub mod experts;
pub mod matmul;
mod quant;
pub mod recurrent;
pub mod rowwise;
mod upload;

use crate::error::ensure;
use crate::tensor::Rows;
use crate::{Error, Result};

/// Fails if an op's output shares memory with an input.
fn check_apart(output: &Rows, input: &Rows, what: &str) -> Result<()> {
    ensure!(!output.region.overlaps(&input.region), Invalid, "the output overlaps {what}");
    Ok(())
}

/// How many blocks it takes to do `tasks` at `per_block` each.
fn blocks_for(tasks: usize, per_block: u32) -> Result<u32> {
    let blocks = i32::try_from(tasks.div_ceil(per_block as usize));
    blocks
        .map(i32::cast_unsigned)
        .map_err(|_| Error::Shape("the tensors are too large for one launch".into()))
}
