//! A graph's nodes as plain data, which can be compared and rewritten.

use std::ops::Range;

use qgemm::{Activation, DType};

/// Where a ggml tensor's values lie. Unlike ggml's, its shape lists the slowest dimension first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    pub dtype: DType,
    pub shape: [usize; 4],
    /// In bytes.
    pub strides: [usize; 4],
    pub address: usize,
    pub origin: Origin,
}

/// Whose memory a view is in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It is all of a matrix that may be kept repacked.
    Weight,
    /// That of the node with this number, which nothing outside the graph reads.
    Private(usize),
    Other,
}

impl View {
    /// One without gaps.
    pub fn packed(dtype: DType, shape: [usize; 4], address: usize, origin: Origin) -> Self {
        let row = shape[3] / dtype.block_values() * dtype.block_bytes();
        let strides = [row * shape[2] * shape[1], row * shape[2], row, dtype.block_bytes()];
        Self { dtype, shape, strides, address, origin }
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// From its first byte to its last.
    pub fn bytes(&self) -> Range<usize> {
        if self.is_empty() {
            return self.address..self.address;
        }
        let [a, b, rows, columns] = self.shape;
        let extents = [a, b, rows, columns.div_ceil(self.dtype.block_values())];
        let last: usize = (0..4).map(|d| (extents[d] - 1) * self.strides[d]).sum();
        self.address..self.address + last + self.dtype.block_bytes()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.bytes(), other.bytes());
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    pub fn is_packed(&self) -> bool {
        let packed = Self::packed(self.dtype, self.shape, self.address, self.origin);
        (0..4).all(|d| self.shape[d] == 1 || self.strides[d] == packed.strides[d])
    }

    /// Whether it has at most this many dimensions.
    pub fn fits_rank(&self, rank: usize) -> bool {
        self.shape[..4 - rank].iter().all(|&extent| extent == 1)
    }

    /// A `range` of each row, which must be of plain numbers.
    pub fn columns(mut self, range: Range<usize>) -> Self {
        self.address += range.start * self.strides[3];
        self.shape[3] = range.len();
        self
    }
}

/// What a step computes. Each lists its inputs, with the optional ones in brackets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// x, other.
    Add,
    /// x, other.
    Mul,
    /// x.
    Scale { factor: f32, shift: f32 },
    /// x, (up).
    Activate(Activation),
    /// x.
    Copy,
    /// table, indices.
    GetRows,
    /// x, indices.
    SetRows,
    /// x, (gain), (bias).
    Norm { centres: bool, epsilon: f32 },
    /// x, (mask), (sinks).
    Softmax { scale: f32, max_bias: f32 },
    /// x, positions, (frequency factors).
    Rope(Rotation),
    /// q, k, v, (mask), (sinks), (for each batch, the rows of k and v that it has).
    Attention { scale: f32, max_bias: f32, soft_cap: f32 },
    /// w, x, (bias), (gate), (residual).
    Matmul(Option<Activation>),
}

/// The numbers of a [`qgemm::Rope`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotation {
    pub is_neox: bool,
    /// The channels before those that turn.
    pub offset: usize,
    pub channels: usize,
    pub base: f32,
    pub frequency_scale: f32,
    pub magnitude: f32,
    pub original_context: u32,
    pub yarn_strength: f32,
    pub betas: [f32; 2],
    pub rounds_ramp: bool,
}

/// One node, or several that have been joined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub op: Op,
    pub inputs: [Option<View>; 6],
    pub output: View,
}

impl Step {
    /// Its inputs, and then its output.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().flatten().chain([&self.output])
    }

    /// Whether its first input is read as a [`qgemm::Weight`], which may be repacked.
    pub fn reads_a_weight(&self) -> bool {
        match (self.op, self.inputs[0]) {
            (Op::Matmul(_), _) => true,
            (Op::GetRows, Some(table)) => table.origin == Origin::Weight && table.fits_rank(2),
            _ => false,
        }
    }

    /// Whether its inputs are the same on either side of `others`.
    pub fn is_unaffected_by(&self, others: &[Self]) -> bool {
        let is_written = |input| others.iter().any(|other| other.output.overlaps(input));
        !self.inputs.iter().flatten().any(is_written)
    }
}
