//! Checked operands and shapes, as the kernels take them.

use bytemuck::Zeroable;
use compat::DType;
use kernels::divisor::Divisor;
use kernels::formats::kind::Kind;
use kernels::rowwise::access::{Access, Vectors};
use kernels::rowwise::operand::{Array, Broadcast, Numbers};
use kernels::rowwise::partition::{ITEMS_PER_THREAD, MAX_THREADS_PER_ROW, Partition, THREADS};
use kernels::rowwise::scattered::{Repeated, Scattered};
use simt::space::Output;
use simt::{LaunchConfig, warp};

use crate::Result;
use crate::ops::blocks_for;
use crate::tensor::Strided;

/// A view, or an optional one. The results point into its memory, but don't keep that alive.
pub trait Operand {
    fn view(&self) -> Option<&Strided>;

    fn input(&self) -> Array {
        let bytes = self.view().map(|view| view.region.global()).unwrap_or_default();
        Array { first: Numbers { bytes, kind: kind(self.view()) }, strides: strides(self.view()) }
    }

    fn output(&self) -> Array<Output> {
        let bytes = self.view().map(|view| view.region.global_mut()).unwrap_or_default();
        Array { first: Numbers { bytes, kind: kind(self.view()) }, strides: strides(self.view()) }
    }

    fn broadcast(&self) -> Broadcast {
        let extent = |d: usize| divisor(self.view().map_or(1, |view| view.shape[d]));
        Broadcast { array: self.input(), extents: [0, 1, 2].map(extent) }
    }

    fn scattered(&self) -> Scattered {
        let sizes = self.view().map(|view| [view.shape, view.strides]).unwrap_or_default();
        let [shape, strides] = sizes.map(|sizes| sizes.map(|size| size as u64));
        Scattered { first: self.input().first, shape, strides }
    }

    fn scattered_output(&self) -> Scattered<Output> {
        let Scattered { shape, strides, .. } = self.scattered();
        Scattered { first: self.output().first, shape, strides }
    }

    /// For a `shape` that it has been checked to fill.
    fn repeated_to(&self, shape: [usize; 4]) -> Repeated {
        let mut repeated = Repeated { array: self.scattered(), periods: [Divisor::zeroed(); 4] };
        for (d, &extent) in self.view().iter().flat_map(|view| view.shape.iter().enumerate()) {
            match extent {
                1 => (repeated.array.shape[d], repeated.array.strides[d]) = (shape[d] as u64, 0),
                _ if extent < shape[d] => repeated.periods[d] = divisor(extent),
                _ => {}
            }
        }
        repeated
    }
}

impl Operand for Strided {
    fn view(&self) -> Option<&Strided> {
        Some(self)
    }
}

impl Operand for Option<Strided> {
    fn view(&self) -> Option<&Strided> {
        self.as_ref()
    }
}

fn kind(view: Option<&Strided>) -> Kind {
    view.map_or(Kind::ABSENT, |view| Kind::of(view.dtype))
}

fn strides(view: Option<&Strided>) -> [u64; 3] {
    [0, 1, 2].map(|d| view.map_or(0, |view| view.strides[d] as u64))
}

/// For an extent that has been checked to be below 2³¹. Nothing is divided by an empty one.
pub fn divisor(extent: usize) -> Divisor {
    Divisor::new(extent.max(1) as u32)
}

/// Whether `A` can reach all `operands`.
pub fn suits<A: Access>(operands: &[&dyn Operand]) -> bool {
    let alignment = if A::WIDTH == Vectors::WIDTH { 16 } else { 1 };
    operands.iter().filter_map(|operand| operand.view()).all(|view| {
        (view.dtype == DType::F16 || !A::ALL_F16)
            && view.shape[3].is_multiple_of(A::WIDTH)
            && (view.region.address() as usize).is_multiple_of(alignment)
            && (0..3).all(|d| view.shape[d] == 1 || view.strides[d].is_multiple_of(alignment))
    })
}

/// `accesses!(fastest!(operands, A => code))` runs `code` with the first access that suits them.
macro_rules! fastest {
    ([$($label:ident: $access:ty),*] $operands:expr, $alias:ident => $code:expr) => {
        $(if $crate::ops::rowwise::arguments::suits::<$access>(&$operands) {
            type $alias = $access;
            $code
        } else)* {
            unreachable!("the last access suits anything")
        }
    };
}

pub(super) use fastest;

/// A launch in which each tile of `shape` has a thread group of its own.
pub fn group_per_tile(shape: [usize; 4]) -> Result<(Partition, LaunchConfig)> {
    let threads = group_size(shape[3], THREADS);
    launch_of(shape, [threads, THREADS], shape[3].div_ceil(threads as usize * ITEMS_PER_THREAD))
}

/// A launch in which each row of `shape` has one thread group.
pub fn group_per_row(shape: [usize; 4]) -> Result<(Partition, LaunchConfig)> {
    launch_of(shape, [group_size(shape[3], MAX_THREADS_PER_ROW), THREADS], 1)
}

/// A launch in which each value of `shape` has a thread of its own.
pub fn thread_per_value(
    shape: [usize; 4],
    operands: &[&dyn Operand],
) -> Result<(Partition, LaunchConfig)> {
    // Where an operand is transposed, the neighbouring rows of a block share its sectors.
    let has_packed_rows =
        operands.iter().filter_map(|operand| operand.view()).all(Strided::has_packed_rows);
    let widest = if has_packed_rows { Partition::THREADS_FOR_VALUES } else { warp::SIZE };
    let width = shape[3].min(widest as usize).next_power_of_two();
    launch_of(shape, [width as u32, Partition::THREADS_FOR_VALUES], shape[3].div_ceil(width))
}

/// Whether one thread group can keep a row of `shape` in its registers.
pub fn row_fits(shape: [usize; 4]) -> bool {
    shape[3] <= MAX_THREADS_PER_ROW as usize * ITEMS_PER_THREAD
}

/// The threads that it takes to hold a row: a power of two of a warp's lanes, or whole warps.
fn group_size(columns: usize, most: u32) -> u32 {
    let threads = columns.div_ceil(ITEMS_PER_THREAD).min(most as usize) as u32;
    threads.next_power_of_two().min(threads.next_multiple_of(warp::SIZE))
}

fn launch_of(
    shape: [usize; 4],
    [group_size, threads]: [u32; 2],
    blocks_per_row: usize,
) -> Result<(Partition, LaunchConfig)> {
    let (partition, rows_per_block) =
        (partition(shape, blocks_per_row), (threads / group_size).max(1));
    let blocks = blocks_for(partition.rows.div_ceil(rows_per_block) as usize * blocks_per_row, 1)?;
    Ok((partition, LaunchConfig::new(blocks, (group_size, rows_per_block)).overlapping()))
}

/// For a `shape` that is not empty, and whose rows have been counted.
pub fn partition([first, second, third, columns]: [usize; 4], blocks_per_row: usize) -> Partition {
    Partition {
        columns: columns as u64,
        rows: (first * second * third) as u32,
        extents: [second, third].map(divisor),
        blocks_per_row: divisor(blocks_per_row),
    }
}
