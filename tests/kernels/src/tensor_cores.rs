//! Tensor cores, and the barriers and copies that feed them.

use core::array::from_fn;

use half::{bf16, f16};
use simt::barrier::{NamedBarrier, fence_async};
use simt::pipeline::{Release, Ring};
use simt::tensor::{
    Accumulator, AccumulatorTile, Element, Fragment, FragmentA, OperandTile, SwizzledTile,
};
use simt::{
    Global, GlobalMut, Half2, dynamic_shared, kernel, shared_array, thread, warp, warpgroup,
};

/// Each thread applies every operation on pairs of halves to its three words.
#[kernel]
pub fn half_arithmetic(input: Global<[Half2; 3]>, output: GlobalMut<[Half2; 5]>) {
    let [a, b, c] = input.load(thread::index_1d());
    let packed = Half2(f16::pack(f32::from_bits(a.0), f32::from_bits(b.0)));
    output.store(thread::index_1d(), [a + b, a - b, a * b, a.fma(b, c), packed]);
}

/// This lane's share of 16 rows of a row-major matrix of 64 columns.
fn load_a<T: Element>(a: Global<f32>, first_row: u32) -> [FragmentA<T>; 4] {
    let (g, t) = (warp::lane_id() / 4, warp::lane_id() % 4);
    from_fn(|step| {
        Fragment::new(from_fn(|word| {
            let (row, column) = (
                first_row + g + 8 * (word as u32 % 2),
                16 * step as u32 + 8 * (word as u32 / 2) + 2 * t,
            );
            let [low, high] = a.load_vector(64 * row + column);
            T::pack(low, high)
        }))
    })
}

/// The block puts `rows` rows of a row-major matrix of 64 columns into a tile.
fn stage_b<T: Element>(b: Global<f32>, rows: u32) -> SwizzledTile<T> {
    for chunk in (thread::thread_idx_x()..8 * rows).step_by(thread::block_dim_x() as usize) {
        let values = b.load_vector::<8>(8 * chunk);
        let place =
            dynamic_shared::<u8>().offset(SwizzledTile::<T>::chunk_offset(chunk / 8, chunk % 8));
        place
            .cast()
            .store_vector::<4>(0_u32, from_fn(|i| T::pack(values[2 * i], values[2 * i + 1])));
    }
    SwizzledTile::new(dynamic_shared())
}

fn store_c(c: GlobalMut<f32>, first_row: u32, sums: &[Accumulator]) {
    let (g, t) = (warp::lane_id() / 4, warp::lane_id() % 4);
    for (i, &sum) in (0..).zip(sums.as_flattened()) {
        c.store(
            (first_row + g + 8 * (i / 2 % 2)) * 8 * sums.len() as u32 + 8 * (i / 4) + 2 * t + i % 2,
            sum,
        );
    }
}

fn multiply_by_warps<T: Element>(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    let (first_row, b) = (16 * warp::broadcast_warp_id(), stage_b::<T>(b, 16));
    thread::sync_threads();
    let (a, mut sums) = (load_a::<T>(a, first_row), [[1.0; 4]; 2]);
    for (fragment, sums) in (0..).zip(&mut sums) {
        for (step, &a) in (0..).zip(&a) {
            warp::mma(a, b.load_b(fragment, step / 2)[step as usize % 2], sums);
        }
    }
    store_c(c, first_row, &sums);
}

/// `c[64, 16] = 1 + a[64, 64] · b[16, 64]ᵀ`, with `mma` on f16s.
#[kernel]
pub fn mma_f16(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    multiply_by_warps::<f16>(a, b, c);
}

/// The same on bf16s.
#[kernel(tier = Sm80)]
pub fn mma_bf16(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    multiply_by_warps::<bf16>(a, b, c);
}

/// The same on TF32s. Each value gets a last bit, which the tensor core must drop.
#[kernel(tier = Sm80)]
pub fn mma_tf32(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    let (first_row, mut sums) = (16 * warp::broadcast_warp_id(), [[1.0; 4]; 2]);
    let (g, t) = (warp::lane_id() / 4, warp::lane_id() % 4);
    for step in 0..8 {
        let pair = |matrix: Global<f32>, row: u32| {
            let values = matrix.load_vector::<2>(64 * row + 8 * step + 2 * t);
            values.map(|value| f32::from_bits(value.to_bits() | 1 << 12))
        };
        let a = bytemuck::cast([pair(a, first_row + g), pair(a, first_row + g + 8)]);
        for (fragment, sums) in (0..).zip(&mut sums) {
            warp::mma_tf32(a, pair(b, 8 * fragment + g), sums);
        }
    }
    store_c(c, first_row, &sums);
}

/// The same with `wgmma`, for `8 · FRAGMENTS` rows of `b`.
#[kernel(tier = Sm90a, max_threads = warpgroup::SIZE, T in [f16, bf16], FRAGMENTS in [1, 4, 12, 32])]
pub fn wgmma<T: Element, const FRAGMENTS: usize>(
    a: Global<f32>,
    b: Global<f32>,
    c: GlobalMut<f32>,
) {
    let (first_row, b) = (16 * warp::broadcast_warp_id(), stage_b::<T>(b, 8 * FRAGMENTS as u32));
    fence_async();
    thread::sync_threads();
    let mut sums = [[1.0; 4]; FRAGMENTS];
    warpgroup::mma(load_a::<T>(a, first_row), b, &mut sums);
    store_c(c, first_row, &sums);
}

/// `c[64, 128] = 1 + a[64, 64] · b`, where `b` is two matrices of 64 by 64 that stand side by side.
#[kernel(tier = Sm90a, max_threads = warpgroup::SIZE)]
pub fn wgmma_transposed(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    let (first_row, b) = (16 * warp::broadcast_warp_id(), stage_b::<f16>(b, 128));
    fence_async();
    thread::sync_threads();
    let mut sums = [[[1.0; 4]; 8]; 2];
    warpgroup::mma_transposed(load_a(a, first_row), b, &mut sums);
    store_c(c, first_row, sums.as_flattened());
}

/// A warp's rows of a row-major matrix of 64 columns, times `factor`.
fn load_operand(a: Global<f32>, factor: f32) -> OperandTile<f16, 4> {
    let a = a.offset(16 * warp::warp_id() * 64);
    OperandTile::from_pairs(|at| a.load_vector(64 * at.row() + at.column()).map(|a| factor * a))
}

fn store_tile<const FRAGMENTS: usize>(c: GlobalMut<f32>, sums: &AccumulatorTile<FRAGMENTS>) {
    let columns = AccumulatorTile::<FRAGMENTS>::COLUMNS;
    let c = c.offset(16 * warp::warp_id() * columns);
    sums.for_each(|row, column, sum| c.store(row * columns + column, sum));
}

/// [`mma_f16`] on tiles, whose sums start from their own coordinates and lose them again.
#[kernel]
pub fn mma_on_tiles(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    let b = stage_b::<f16>(b, 16);
    thread::sync_threads();
    let a = load_operand(a, 1.0);
    let mut sums = AccumulatorTile::<2>::from_fn(|row, column| (100 * row + column) as f32);
    for fragment in 0..2 {
        for step in 0..4 {
            let b = b.load_b(fragment as u32, step as u32 / 2)[step % 2];
            warp::mma(a[step], b, &mut sums[fragment]);
        }
    }
    for half in 0..2 {
        sums.update_row(half, |at, sum| sum - (100 * at.row()) as f32);
    }
    store_tile(c, &sums.map(|_, column, sum| sum + 1.0 - column as f32));
}

/// Adds `a · b` with the factors 1, 2, −3, 4, −5, 6 and −4, and always has a group in flight meanwhile.
fn multiply_in_a_pipeline(
    (a, b, c): (Global<f32>, Global<f32>, GlobalMut<f32>),
    issue: impl Fn(&OperandTile<f16, 4>, SwizzledTile<f16>, &mut AccumulatorTile<16>),
) {
    let b = stage_b::<f16>(b, 128);
    fence_async();
    thread::sync_threads();
    let (mut sums, mut even) = (AccumulatorTile::new([[1.0; 4]; 16]), load_operand(a, 1.0));
    issue(&even, b, &mut sums);
    // The compiler doesn't know the block's size, so this stays a loop.
    for round in 1..thread::block_dim_x() / warp::SIZE {
        let odd = load_operand(a, 2.0 * round as f32);
        issue(&odd, b, &mut sums);
        warpgroup::wait::<1>(&mut sums);
        even = load_operand(a, if round < 3 { -2.0 * round as f32 - 1.0 } else { -4.0 });
        issue(&even, b, &mut sums);
        warpgroup::wait::<1>(&mut sums);
    }
    warpgroup::wait::<0>(&mut sums);
    store_tile(c, &sums);
}

/// [`wgmma`] for 128 rows of `b`, issued and waited for apart.
#[kernel(tier = Sm90a, max_threads = warpgroup::SIZE)]
pub fn pipelined_wgmma(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    multiply_in_a_pipeline((a, b, c), |a, b, sums| warpgroup::issue(a, b, sums));
}

/// [`wgmma_transposed`], issued and waited for apart.
#[kernel(tier = Sm90a, max_threads = warpgroup::SIZE)]
pub fn pipelined_wgmma_transposed(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    multiply_in_a_pipeline((a, b, c), |a, b, sums| warpgroup::issue_transposed(a, b, sums));
}

/// [`wgmma`] for 32 rows of `b`, as `3·a·bᵀ − 2·a·bᵀ`. It reads the first product while the second is in flight.
#[kernel(tier = Sm90a, max_threads = warpgroup::SIZE)]
pub fn overlapped_wgmmas(a: Global<f32>, b: Global<f32>, c: GlobalMut<f32>) {
    let b = stage_b::<f16>(b, 32);
    fence_async();
    thread::sync_threads();
    let (thrice, twice) = (load_operand(a, 3.0), load_operand(a, 2.0));
    let mut products: [AccumulatorTile<4>; 2] = Default::default();
    warpgroup::issue(&thrice, b, &mut products[0]);
    warpgroup::issue(&twice, b, &mut products[1]);
    warpgroup::wait::<1>(&mut products);
    let mut sums = products[0].map(|_, _, product| 1.0 + product);
    warpgroup::wait::<0>(&mut products);
    for position in AccumulatorTile::<4>::positions() {
        sums[position] -= products[1][position];
    }
    store_tile(c, &sums);
}

/// A warp loads four matrices that hold the numbers from 0 to 255, transposed.
#[kernel]
pub fn transposed_matrices(output: GlobalMut<[u32; 4]>) {
    let lane = warp::lane_id();
    let row = shared_array::<u16, 256>().offset(8 * lane);
    row.store_vector::<8>(0_u32, from_fn(|column| 8 * lane as u16 + column as u16));
    warp::sync_warp();
    output.store(lane, warp::load_matrices_transposed(row));
}

/// Warp 0 hands warp 1 a value for each lane, five times over, while warp 2 has long gone.
#[kernel]
pub fn relay(output: GlobalMut<u32>) {
    let (filled, emptied) = (NamedBarrier::new(1, 64), NamedBarrier::new(2, 64));
    let (mailbox, lane, warp) =
        (shared_array::<u32, 32>(), warp::lane_id(), warp::broadcast_warp_id());
    for round in 0..5 {
        if warp == 0 {
            mailbox.store(lane, 100 * round + lane);
            filled.arrive();
            emptied.sync();
        } else if warp == 1 {
            filled.sync();
            output.store(32 * round + lane, mailbox.load(31 - lane));
            // Arriving would do here too, but racecheck doesn't order reads before an arrival.
            emptied.sync();
        }
    }
}

/// One warpgroup streams `tiles` tiles of 256 words through a ring, and two add them up, back to front.
#[kernel(tier = Sm90a, max_threads = 3 * warpgroup::SIZE)]
pub fn stream_through_a_ring(input: Global<u32>, output: GlobalMut<u32>, tiles: u32) {
    let (mut ring, own) = (
        Ring::new(shared_array::<u64, 6>(), dynamic_shared(), 3, 1024, Release::ByLane),
        thread::thread_idx_x(),
    );
    if warp::broadcast_warp_id() == 0 {
        ring.init(8);
    }
    thread::sync_threads();
    if own < 256 {
        warpgroup::claim_registers::<232>();
        let mut sum = 0;
        for _ in 0..tiles {
            sum += ring.wait().cast::<u32>().load(255 - own);
            ring.release();
        }
        output.store(own, sum);
    } else {
        warpgroup::release_registers::<40>();
        for tile in 0..if own == 256 { tiles } else { 0 } {
            let (stage, full) = ring.produce(1024);
            for half in (0..256).step_by(128) {
                full.copy(stage.cast().offset(half), input.offset(256 * tile + half), 512);
            }
        }
    }
}

/// Has TMA fetch the tile of 16 rows at `corner`, and writes shared memory out as it then is.
#[kernel(tier = Sm90a)]
pub fn fetch_tile(map: simt::TensorMap, corner: [u32; 2], output: GlobalMut<[u16; 8]>) {
    let (landed, own) =
        (simt::barrier::MBarrier::at(shared_array::<u64, 1>()), thread::thread_idx_x());
    if own == 0 {
        landed.init(1);
    }
    thread::sync_threads();
    if own == 0 {
        map.acquire();
        landed.arrive_expecting(16 * 128);
        landed.copy_tile(SwizzledTile::<f16>::new(dynamic_shared()), map, corner[0], corner[1]);
    }
    landed.wait(0);
    output.store(own, dynamic_shared().load_vector(8 * own));
}
