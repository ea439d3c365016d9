//! Arrays of any rank on the device, and NumPy's broadcasting.
//!
//! The library follows ggml, which tiles an operand wherever its extent divides the other's. A mask
//! of `[batch, keys]` would then be spread over the queries, so shapes are settled here beforehand.

use anyhow::{Context, Result, ensure};
use qgemm::{DType, Device, Tensor};

use crate::memory::reserved;

/// An array on the device.
#[derive(Clone)]
pub struct Array {
    /// With any dimensions past four folded into the first.
    pub tensor: Tensor,
    /// As NumPy has it.
    pub shape: Vec<usize>,
    /// What messages call it.
    pub name: String,
}

impl Array {
    /// Zeros, for what is computed on the way to a result.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize], name: &str) -> Result<Self> {
        let tensor = device.zeros(dtype, &folded(shape))?;
        Ok(Self { tensor, shape: shape.into(), name: name.into() })
    }

    /// The shape that it and an array of `shape` have after broadcasting. `what` names the other.
    pub fn broadcast_with(&self, shape: &[usize], what: &str) -> Result<Vec<usize>> {
        broadcast(&self.shape, shape).with_context(|| self.misfit("with", shape, what))
    }

    /// The same for all of `others`.
    pub fn broadcast_with_all<'a>(
        &self,
        others: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Vec<usize>> {
        let widen = |shape: Vec<usize>, other: &Self| other.broadcast_with(&shape, &self.name);
        others.into_iter().try_fold(self.shape.clone(), widen)
    }

    /// NumPy's `broadcast_to`, which like its assignment lets leading extents of 1 go.
    pub fn broadcast_to(self, shape: &[usize], what: &str) -> Result<Self> {
        let rank = shape.len().max(self.shape.len());
        let fits = broadcast(&self.shape, shape) == Some(padded(shape, rank));
        ensure!(fits, self.misfit("to", shape, what));
        self.expanded(shape)
    }

    /// A copy for each place in `shape`, which it must broadcast to.
    pub fn expanded(self, shape: &[usize]) -> Result<Self> {
        let Self { tensor, name, shape: own } = self;
        let rank = shape.len().max(own.len());
        let (from, to) = (padded(&own, rank), padded(shape, rank));
        let tensor = if from == to {
            tensor.reshape(&folded(shape))?
        } else {
            let mut expanded = tensor.device().zeros(tensor.dtype(), &folded(shape))?;
            if !shape.contains(&0) {
                let count: usize = shape.iter().product();
                let mut bytes = reserved(count * tensor.dtype().block_bytes())?;
                repeat(&tensor.to_bytes()?, &from, &to, &mut bytes);
                expanded.write_bytes(&bytes)?;
            }
            expanded
        };
        Ok(Self { tensor, shape: shape.into(), name })
    }

    /// A tensor that the library repeats over `shape` as NumPy would. Only the last `whole`
    /// dimensions are copied out, and those that are folded, which can't repeat apart.
    pub fn repeating_over(self, shape: &[usize], whole: usize) -> Result<Tensor> {
        let mut stored = padded(&self.shape, shape.len());
        let (outer, inner) = (shape.len().saturating_sub(3), shape.len().saturating_sub(whole));
        if stored[..outer].iter().any(|&extent| extent != 1) {
            stored[..outer].copy_from_slice(&shape[..outer]);
        }
        stored[inner..].copy_from_slice(&shape[inner..]);
        Ok(self.expanded(&stored)?.tensor)
    }

    /// The extent `back` dimensions before the last, which is 1 if there is none.
    pub fn extent(&self, back: usize) -> usize {
        self.shape.iter().nth_back(back).copied().unwrap_or(1)
    }

    /// The shape without its last `count` extents.
    pub fn leading(&self, count: usize) -> &[usize] {
        &self.shape[..self.shape.len().saturating_sub(count)]
    }

    fn misfit(&self, preposition: &str, shape: &[usize], what: &str) -> String {
        let Self { name, shape: own, .. } = self;
        format!(
            "{name} has shape {own:?}, which can't be broadcast {preposition} the {shape:?} of {what}"
        )
    }
}

/// NumPy's `broadcast_shapes`: counted from the last, two extents must be equal unless one is 1.
pub fn broadcast(first: &[usize], second: &[usize]) -> Option<Vec<usize>> {
    let rank = first.len().max(second.len());
    let pairs = padded(first, rank).into_iter().zip(padded(second, rank));
    let common = |pair| match pair {
        (1, extent) | (extent, 1) => Some(extent),
        (first, second) => (first == second).then_some(first),
    };
    pairs.map(common).collect()
}

/// `shape` with extents of 1 in front, up to `rank`.
pub fn padded(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank.saturating_sub(shape.len())], shape].concat()
}

/// `shape` in at most four dimensions. One that is too large stays so, for the library to refuse.
pub fn folded(shape: &[usize]) -> Vec<usize> {
    let Some(extra @ 1..) = shape.len().checked_sub(4) else { return shape.to_vec() };
    let outer = shape[..=extra].iter().copied().fold(1, usize::saturating_mul);
    [&[outer], &shape[extra + 1..]].concat()
}

/// Appends the `bytes` of an array of shape `from` to `out`, broadcast to a shape that isn't empty.
fn repeat(bytes: &[u8], from: &[usize], to: &[usize], out: &mut Vec<u8>) {
    if from == to {
        return out.extend_from_slice(bytes);
    }
    for part in bytes.chunks(bytes.len() / from[0]).cycle().take(to[0]) {
        repeat(part, &from[1..], &to[1..], out);
    }
}
