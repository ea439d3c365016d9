//! What each ladder computes, and on which sizes.

use kernels::course::attention::CHANNELS;
use kernels::course::hgemm::stage::STEP;
use kernels::course::{scale, softmax, transpose};

/// The matrices that the tokens of [`Ladder::Experts`] choose from.
pub(super) const EXPERTS: usize = 8;

/// A computation that the course has several kernels for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ladder {
    /// Doubling each value.
    Scale,
    /// Swapping rows and columns.
    Transpose,
    /// The sum of each row.
    Sum,
    /// The softmax of each row.
    Softmax,
    /// A matmul of f16s.
    Hgemm,
    /// One head of attention, whose keys are the rows.
    Attention,
    /// A matmul in which each token has chosen one of eight matrices.
    Experts,
}

/// The extents of a ladder's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// The tokens or the queries, if the ladder [has any](Ladder::has_a_batch), and otherwise 1.
    pub batch: usize,
    /// The rows of the matrix.
    pub rows: usize,
    /// The values in each.
    pub columns: usize,
}

impl From<[usize; 3]> for Size {
    fn from([batch, rows, columns]: [usize; 3]) -> Self {
        Self { batch, rows, columns }
    }
}

impl Ladder {
    /// All of them, in the order of the book.
    pub const ALL: [Self; 7] = [
        Self::Scale,
        Self::Transpose,
        Self::Sum,
        Self::Softmax,
        Self::Hgemm,
        Self::Attention,
        Self::Experts,
    ];

    /// Whether tokens or queries meet its matrix.
    pub fn has_a_batch(self) -> bool {
        matches!(self, Self::Hgemm | Self::Attention | Self::Experts)
    }

    /// A size that takes the simulator a second or so.
    pub fn size_to_simulate(self) -> Size {
        Size::from(match self {
            Self::Scale | Self::Sum | Self::Softmax => [1, 64, 4096],
            Self::Transpose => [1, 256, 256],
            Self::Hgemm => [256, 256, 512],
            Self::Attention => [128, 128, 64],
            Self::Experts => [256, 32, 256],
        })
    }

    /// A size that fills a GPU. Where memory is the limit, it is too large for the caches.
    pub fn size_to_time(self) -> Size {
        Size::from(match self {
            Self::Scale | Self::Sum | Self::Softmax => [1, 16384, 4096],
            Self::Transpose => [1, 8192, 8192],
            Self::Hgemm => [4096, 4096, 4096],
            Self::Attention => [65536, 1024, 64],
            Self::Experts => [2048, 1024, 2048],
        })
    }

    /// The inputs, in words.
    pub fn describe(self, Size { batch, rows, columns }: Size) -> String {
        match self {
            Self::Hgemm => format!("M = {batch}, N = {rows}, K = {columns}, F16 weights"),
            Self::Attention => format!("a head of {columns}, queries = {batch}, keys = {rows}"),
            Self::Experts => format!("M = {batch}, N = {rows}, K = {columns}, {EXPERTS} experts"),
            _ => format!("{rows} × {columns} values of F32"),
        }
    }

    /// The multiplications and additions that the formula needs, where they matter.
    pub fn operations(self, Size { batch, rows, columns }: Size) -> Option<usize> {
        let products = if self == Self::Attention { 2 } else { 1 };
        self.has_a_batch().then(|| 2 * products * batch * rows * columns)
    }

    /// The rows and the columns of each input.
    pub(super) fn input_shapes(self, Size { batch, rows, columns }: Size) -> Vec<[usize; 2]> {
        match self {
            Self::Hgemm => vec![[batch, columns], [rows, columns]],
            Self::Attention => vec![[batch, columns], [rows, columns], [rows, columns]],
            Self::Experts => vec![[batch, columns], [EXPERTS * rows, columns]],
            _ => vec![[rows, columns]],
        }
    }

    pub(super) fn output_shape(self, Size { batch, rows, columns }: Size) -> [usize; 2] {
        match self {
            Self::Scale | Self::Softmax => [rows, columns],
            Self::Transpose => [columns, rows],
            Self::Sum => [rows, 1],
            Self::Hgemm | Self::Experts => [batch, rows],
            Self::Attention => [batch, columns],
        }
    }

    /// What its kernels need that `size` lacks. They leave edges out where those would hide the idea.
    pub(super) fn unmet_need(self, size: Size) -> Option<String> {
        let Size { batch, rows, columns } = size;
        let shapes = self.input_shapes(size).into_iter().chain([self.output_shape(size)]);
        if !shapes.map(|[a, b]| a.saturating_mul(b)).all(|count| (1..=1 << 30).contains(&count)) {
            return Some("from 1 to 2^30 values in each matrix".into());
        }
        let (block, side) = (scale::BLOCK_VALUES, transpose::SIDE as usize);
        let (is_met, need) = match self {
            Self::Scale => {
                ((rows * columns).is_multiple_of(block), format!("a multiple of {block} values"))
            }
            Self::Transpose => (
                rows.is_multiple_of(side) && columns.is_multiple_of(side),
                format!("extents that are multiples of {side}"),
            ),
            Self::Sum => return None,
            Self::Softmax => {
                let most = softmax::MOST_COLUMNS;
                (columns <= most as usize, format!("at most {most} columns"))
            }
            Self::Hgemm => {
                (columns.is_multiple_of(STEP as usize), format!("a K that is a multiple of {STEP}"))
            }
            Self::Attention => (columns == CHANNELS as usize, format!("a head of {CHANNELS}")),
            Self::Experts => (batch <= u16::MAX.into(), format!("at most {} tokens", u16::MAX)),
        };
        (!is_met).then_some(need)
    }
}
