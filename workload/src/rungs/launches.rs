//! The launch of each rung.

use compat::f16;
use kernels::course::hgemm::stage::{STAGE_BYTES, STAGES};
use kernels::course::hgemm::tile::TILE;
use kernels::course::{attention, experts, hgemm, scale, softmax, sum, transpose};
use kernels::formats::{Matrix, MatrixMut};
use launch::simt::{Arguments, Global, GlobalMut, Kernel, LaunchConfig, TensorMap, warp};
use launch::{Device, Result};

use super::Task;

/// For each rung, a function that gives its kernel and any further arguments to the launcher of its kind.
macro_rules! launches {
    ($($name:ident: $launcher:ident($($argument:expr),+);)*) => {$(
        pub fn $name(device: &Device, task: &Task) -> Result<()> {
            $launcher(device, task, $($argument),+)
        }
    )*};
}

launches! {
    scale_chunks: scaling(scale::scale_chunks());
    scale_coalesced: scaling(scale::scale_coalesced());
    scale_wide: scaling(scale::scale_wide());
    transpose_direct: by_squares(transpose::transpose_direct());
    transpose_staged: by_squares(transpose::transpose_staged());
    transpose_padded: by_squares(transpose::transpose_padded());
    sum_tree: by_rows(sum::sum_tree());
    sum_shuffle: by_rows(sum::sum_shuffle());
    softmax_passes: by_rows(softmax::softmax_passes());
    softmax_online: by_rows(softmax::softmax_online());
    softmax_registers: by_rows(softmax::softmax_registers());
    hgemm_fragments: by_tiles(hgemm::fragments::hgemm_fragments(), 0);
    hgemm_mma: by_tiles(hgemm::mma::hgemm_mma(), 1);
    hgemm_pipelined: by_tiles(hgemm::pipelined::hgemm_pipelined(), STAGES);
    hgemm_wgmma: by_tiles(hgemm::wgmma::hgemm_wgmma(), STAGES);
    hgemm_tma: with_tma(hgemm::tma::hgemm_tma(), u32::MAX, 1);
    hgemm_producer: with_tma(hgemm::producer::hgemm_producer(), u32::MAX, 1);
    attention_passes: by_queries(attention::by_warp::attention_passes(), attention::THREADS / warp::SIZE, 0);
    attention_online: by_queries(attention::by_warp::attention_online(), attention::THREADS / warp::SIZE, 0);
    attention_tiled: by_queries(attention::tiled::attention_tiled(), attention::THREADS, 0);
    attention_mma: by_queries(attention::mma::attention_mma(), attention::mma::QUERIES, 0);
    attention_overlapped: by_queries(attention::overlapped::attention_overlapped(), attention::mma::QUERIES, attention::overlapped::SHARED_BYTES);
}

type In = Global<f32>;
type Out = GlobalMut<f32>;
type Halves = Matrix<f16>;

fn run<A: Arguments>(
    device: &Device,
    kernel: Kernel<A>,
    config: LaunchConfig,
    arguments: A,
) -> Result<()> {
    // SAFETY: the views are of a task's buffers, whose size its ladder has accepted, and each caller below
    // gives the shape that its kernel asks for.
    unsafe { device.launch(kernel, config, arguments) }
}

fn scaling(device: &Device, task: &Task, kernel: Kernel<(In, Out)>) -> Result<()> {
    let blocks = task.size.rows * task.size.columns / scale::BLOCK_VALUES;
    let config = LaunchConfig::new(blocks as u32, kernel.max_threads());
    run(device, kernel, config, (task.input(0).start, task.output().start))
}

fn by_squares(device: &Device, task: &Task, kernel: Kernel<(In, Out, u32, u32)>) -> Result<()> {
    let (x, side) = (task.input(0), transpose::SIDE);
    let config = LaunchConfig::new((x.columns / side, x.rows / side), (side, side));
    run(device, kernel, config, (x.start, task.output().start, x.rows, x.columns))
}

pub fn sum_serial(device: &Device, task: &Task) -> Result<()> {
    let x = task.input(0);
    let config = LaunchConfig::new(x.rows.div_ceil(sum::THREADS), sum::THREADS);
    run(device, sum::sum_serial(), config, (x.start, task.output().start, x.rows, x.columns))
}

fn by_rows(device: &Device, task: &Task, kernel: Kernel<(In, Out, u32)>) -> Result<()> {
    let x = task.input(0);
    let config = LaunchConfig::new(x.rows, kernel.max_threads());
    run(device, kernel, config, (x.start, task.output().start, x.columns))
}

fn tiles(y: MatrixMut<f32>) -> u32 {
    y.rows.div_ceil(TILE) * y.columns.div_ceil(TILE)
}

fn by_tiles(
    device: &Device,
    task: &Task,
    kernel: Kernel<(Halves, Halves, MatrixMut<f32>)>,
    stages: u32,
) -> Result<()> {
    let y = task.output();
    let config = LaunchConfig::new(tiles(y), kernel.max_threads());
    run(
        device,
        kernel,
        config.shared_bytes(stages * STAGE_BYTES),
        (task.input(0), task.input(1), y),
    )
}

fn with_tma(
    device: &Device,
    task: &Task,
    kernel: Kernel<(TensorMap, TensorMap, MatrixMut<f32>, u32)>,
    most_blocks: u32,
    cluster: u32,
) -> Result<()> {
    let (y, columns) = (task.output(), task.size.columns);
    // ANCHOR: maps
    let map = |input: usize, lines: usize| {
        let stride = columns * size_of::<f16>();
        device.tensor_map(task.inputs[input].region(), [lines, columns], stride, TILE)
    };
    let (x, w) = (map(0, task.size.batch)?, map(1, task.size.rows)?);
    // ANCHOR_END: maps
    let blocks = tiles(y).min(most_blocks).next_multiple_of(cluster);
    let config = LaunchConfig::new(blocks, kernel.max_threads()).cluster(cluster);
    let arguments = (x.global(), w.global(), y, columns as u32);
    run(device, kernel, config.shared_bytes(STAGES * STAGE_BYTES), arguments)
}

/// A multiprocessor holds two persistent blocks. The simulator stands for a card of one, so that even a small product has
/// several tiles for a block.
fn blocks_at_once(device: &Device) -> u32 {
    2 * device.info().gpu.as_ref().map_or(1, |gpu| gpu.multiprocessors)
}

pub fn hgemm_persistent(device: &Device, task: &Task) -> Result<()> {
    with_tma(device, task, hgemm::persistent::hgemm_persistent(), blocks_at_once(device), 1)
}

pub fn hgemm_cluster(device: &Device, task: &Task) -> Result<()> {
    with_tma(
        device,
        task,
        hgemm::cluster::hgemm_cluster(),
        blocks_at_once(device),
        hgemm::cluster::BLOCKS,
    )
}

fn by_queries(
    device: &Device,
    task: &Task,
    kernel: Kernel<(Halves, Halves, Halves, MatrixMut<f32>)>,
    queries_per_block: u32,
    shared_bytes: u32,
) -> Result<()> {
    let [q, k, v] = [0, 1, 2].map(|number| task.input(number));
    let config = LaunchConfig::new(q.rows.div_ceil(queries_per_block), kernel.max_threads());
    run(device, kernel, config.shared_bytes(shared_bytes), (q, k, v, task.output()))
}

pub fn experts_gather(device: &Device, task: &Task) -> Result<()> {
    let (y, (choices, ..), threads) = (task.output(), &task.routing, experts::GATHER_THREADS);
    let config = LaunchConfig::new((y.columns.div_ceil(threads / warp::SIZE), y.rows), threads);
    let arguments = (task.input(0), task.input(1), choices.global(), y);
    run(device, experts::experts_gather(), config, arguments)
}

pub fn experts_grouped(device: &Device, task: &Task) -> Result<()> {
    let (y, (_, sorted, groups), kernel) =
        (task.output(), &task.routing, experts::experts_grouped());
    let grid = (y.columns.div_ceil(experts::TILE), groups.len() as u32);
    let arguments = (task.input(0), task.input(1), sorted.global(), groups.global(), y);
    run(device, kernel, LaunchConfig::new(grid, kernel.max_threads()), arguments)
}
