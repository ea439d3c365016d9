//! Sums and maxima of rows, and what is made of them. A thread group takes a whole row, however long.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use simt::space::Output;
use simt::{grid, kernel, shared_array, thread, warp};

use super::access::Scalars;
use super::functions::sqrt;
use super::operand::Array;
use super::partition::{ITEMS_PER_THREAD, MAX_THREADS_PER_ROW, Partition, SCRATCH, Values};

/// What [`reduce_rows`] makes of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Reduction(u32);

#[expect(missing_docs, reason = "each is named after its result")]
impl Reduction {
    pub const SUM: Self = Self(0);
    pub const MEAN: Self = Self(1);
    pub const MAX: Self = Self(2);
}

/// A NaN wins.
#[inline]
fn greater(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

/// Each row of `y` is one number.
#[kernel(max_threads = MAX_THREADS_PER_ROW, FITS in [false, true])]
pub fn reduce_rows<const FITS: bool>(
    x: Array,
    y: Array<Output>,
    partition: Partition,
    reduction: Reduction,
) {
    grid::allow_next();
    let (row, scratch) = (partition.row::<Scalars, FITS>(), shared_array::<f32, SCRATCH>());
    let x = x.row(row.at);
    grid::wait_for_previous();

    let is_max = reduction == Reduction::MAX;
    // The terms of a mean are divided first, since their sum may be too large for an f32.
    let factor = if reduction == Reduction::MEAN { 1.0 / partition.columns as f32 } else { 1.0 };
    let [total] = row.reduce(
        scratch,
        if is_max { f32::NEG_INFINITY } else { 0.0 },
        |a, b| if is_max { greater(a, b) } else { a + b },
        |items| [x.fetch(items).widen().map(|x| x * factor)],
    );
    let first = row.items(0);
    if first.has(0) && first.column(0) == 0 {
        y.row(row.at).store_number(total);
    }
}

/// `y = x / max(‖x‖, epsilon)`. Values are divided by the largest first, so that no square overflows or vanishes.
#[kernel(max_threads = MAX_THREADS_PER_ROW, FITS in [false, true])]
pub fn l2_norm<const FITS: bool>(x: Array, y: Array<Output>, partition: Partition, epsilon: f32) {
    grid::allow_next();
    let (row, scratch) = (partition.row::<Scalars, FITS>(), shared_array::<f32, { 2 * SCRATCH }>());
    let x = x.row(row.at);
    grid::wait_for_previous();

    let values = row.cache(|items| x.fetch(items).widen());
    let [largest] =
        row.reduce(scratch, f32::MIN_POSITIVE, greater, |items| [values(items).map(f32::abs)]);
    let unit = 1.0 / largest;
    let squares = |items| [values(items).map(|x| (x * unit) * (x * unit))];
    let [sum] = row.reduce(scratch.offset(SCRATCH), 0.0, |a, b| a + b, squares);
    let factor = 1.0 / greater(sqrt(sum), epsilon * unit);
    for items in row.tiles() {
        y.row(row.at).store(items, values(items).map(|x| x * unit * factor));
    }
}

/// Each F32 plus all before it in its row. Launch a block of whole warps for each row.
///
/// A thread owns neighbouring values of each tile. It adds those up, and a scan of the threads' totals tells it what comes before.
#[kernel(max_threads = MAX_THREADS_PER_ROW)]
pub fn cumulative_sum(x: Array, y: Array<Output>, partition: Partition) {
    grid::allow_next();
    let (at, of_warps) =
        (partition.coordinates(thread::block_idx_x()), shared_array::<f32, SCRATCH>());
    let (columns, warps) = (partition.columns as usize, thread::block_dim_x() / warp::SIZE);
    let (x, y) = (x.row(at).bytes.cast::<f32>(), y.row(at).bytes.cast::<f32>());
    grid::wait_for_previous();

    let mut of_earlier_tiles = 0.0;
    for tile_start in (0..columns).step_by(thread::block_dim_x() as usize * ITEMS_PER_THREAD) {
        let first = tile_start + thread::thread_idx_x() as usize * ITEMS_PER_THREAD;
        let mut sums: Values =
            from_fn(|i| if first + i < columns { x.load(first + i) } else { 0.0 });
        for i in 1..ITEMS_PER_THREAD {
            sums[i] += sums[i - 1];
        }
        let own_total = sums[ITEMS_PER_THREAD - 1];
        let of_earlier_lanes = warp::exclusive_sum(own_total);
        if warp::lane_id() == warp::SIZE - 1 {
            of_warps.store(warp::warp_id(), of_earlier_lanes + own_total);
        }
        thread::sync_threads();
        let of_one_warp =
            if warp::lane_id() < warps { of_warps.load(warp::lane_id()) } else { 0.0 };
        thread::sync_threads();

        let of_earlier_warps = warp::shuffle(warp::exclusive_sum(of_one_warp), warp::warp_id());
        let before = of_earlier_tiles + of_earlier_warps + of_earlier_lanes;
        for i in 0..ITEMS_PER_THREAD {
            if first + i < columns {
                y.store(first + i, before + sums[i]);
            }
        }
        of_earlier_tiles += warp::sum(of_one_warp);
    }
}
