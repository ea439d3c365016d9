//! Threads, warps, memory and arithmetic.

use bytemuck::{Pod, Zeroable};
use half::f16;
use simt::barrier::MBarrier;
use simt::{
    Global, GlobalMut, Parameter, approx, async_copy, cluster, dynamic_shared, grid, kernel,
    shared_array, thread, warp,
};

/// Each thread writes its place, its block's, both extents, its lane and its warp, in the order of the threads.
#[kernel]
pub fn coordinates(output: GlobalMut<[u32; 14]>) {
    let [tx, ty, tz] = [thread::thread_idx_x(), thread::thread_idx_y(), thread::thread_idx_z()];
    let [bx, by, bz] = [thread::block_idx_x(), thread::block_idx_y(), thread::block_idx_z()];
    let [nx, ny, nz] = [thread::block_dim_x(), thread::block_dim_y(), thread::block_dim_z()];
    let [gx, gy, gz] = [thread::grid_dim_x(), thread::grid_dim_y(), thread::grid_dim_z()];
    let index = ((((bz * gy + by) * gx + bx) * nz + tz) * ny + ty) * nx + tx;
    output.store(
        index,
        [tx, ty, tz, bx, by, bz, nx, ny, nz, gx, gy, gz, warp::lane_id(), warp::warp_id()],
    );
}

/// Each thread puts its own index through every exchange.
#[kernel]
pub fn exchanges(output: GlobalMut<[u32; 12]>) {
    let own = thread::thread_idx_x();
    let results = [
        warp::shuffle_down(own, 1),
        warp::shuffle_up(own, 3),
        warp::shuffle_xor(own, 5),
        warp::shuffle(own, 0),
        warp::shuffle(own, own + 33),
        warp::ballot(own.is_multiple_of(3)),
        warp::sum(own),
        warp::reduce::<4, _>(own, u32::max),
        warp::broadcast_warp_id(),
        warp::shuffle_in_quad(own, own + 5),
        warp::greatest(own ^ 5),
        warp::shuffle_from_quad(own, 13),
    ];
    output.store(own, results);
}

/// Each thread applies every arithmetic primitive to its three words.
#[kernel]
pub fn arithmetic(input: Global<[u32; 3]>, output: GlobalMut<[u32; 9]>) {
    let [a, b, c] = input.streamed().load(thread::index_1d());
    let [x, y, z] = [a, b, c].map(f32::from_bits);
    let results = [
        simt::dp4a(a, b, c.cast_signed()).cast_unsigned(),
        simt::byte_perm(a, b, c),
        simt::lop3::<{ 0xF0 & 0xCC | !0xAA }>(a, b, c),
        simt::f16_to_f32(f16::from_bits(a as u16)).to_bits(),
        simt::fma(x, y, z).to_bits(),
        (x * y + z).to_bits(),
        simt::dp2a_lo(a, b, c.cast_signed()).cast_unsigned(),
        simt::dp2a_hi(a, b, c.cast_signed()).cast_unsigned(),
        simt::max_magnitude(x, z).to_bits(),
    ];
    output.store(thread::index_1d(), results);
}

/// Each thread applies every approximate function to its value.
#[kernel]
pub fn functions(input: Global<f32>, output: GlobalMut<[f32; 8]>) {
    use approx::{erfc, exp, exp2, log2, reciprocal, rsqrt, sigmoid, tanh};
    let x = input.load(thread::index_1d());
    let results = [
        exp2(x),
        exp(x),
        reciprocal(x),
        rsqrt(x.abs()),
        sigmoid(x),
        tanh(x),
        erfc(x),
        log2(x.abs()),
    ];
    output.store(thread::index_1d(), results);
}

/// The same for those that keep their precision where a simple formula would cancel.
#[kernel]
pub fn careful_functions(input: Global<f32>, output: GlobalMut<[f32; 3]>) {
    let x = input.load(thread::index_1d());
    output.store(
        thread::index_1d(),
        [approx::exp_m1(x), approx::ln(1.0 + x.abs()), approx::softplus(x)],
    );
}

/// Each thread takes the sine and the cosine of its angle.
#[kernel]
pub fn sines(angles: Global<f64>, output: GlobalMut<[f32; 2]>) {
    output.store(thread::index_1d(), approx::sin_cos(angles.load(thread::index_1d())).into());
}

/// Each thread narrows its value to an f16 and to a bf16.
#[kernel]
pub fn narrow(input: Global<f32>, output: GlobalMut<[u16; 2]>) {
    let x = input.load(thread::index_1d());
    output
        .store(thread::index_1d(), [simt::f32_to_f16(x).to_bits(), simt::f32_to_bf16(x).to_bits()]);
}

/// Views and plain data in one parameter, with padding inside and at the end.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Relay {
    /// The blocks that meet at each counter.
    pub team: u16,
    /// A word for each thread of the grid.
    pub mail: GlobalMut<u32>,
    /// A zero for each team.
    pub counters: GlobalMut<u32>,
    /// What each thread adds to its index.
    pub addend: u32,
}

/// Each thread posts a word. The last block of a team adds up the team's, thread by thread.
#[kernel]
pub fn relay(relay: Relay, factor: u32, output: GlobalMut<u32>) {
    let (threads, blocks) = (thread::block_dim_x(), u32::from(relay.team));
    let (team, own) = (thread::block_idx_x() / blocks, thread::thread_idx_x());
    relay.mail.store(thread::index_1d(), thread::index_1d() as u32 + relay.addend);
    if grid::is_last_to_arrive(relay.counters.offset(team), blocks) {
        let posted = |block| relay.mail.load((team * blocks + block) * threads + threads - 1 - own);
        output.store(team * threads + own, factor * (0..blocks).map(posted).sum::<u32>());
    }
}

/// Reverses 64 vectors of `N` elements by way of shared memory.
#[kernel(T in [u8, u16, u32], N in [1, 2, 4, 8])]
pub fn reverse<T: Pod, const N: usize>(input: Global<T>, output: GlobalMut<T>) {
    let (staged, own) = (dynamic_shared::<T>(), thread::index_1d());
    input.prefetch(N * own);
    staged.store_vector::<N>(N * own, input.load_vector(N * own));
    thread::sync_threads();
    output.store_vector::<N>(N * own, staged.load_vector(N * (63 - own)));
}

/// Passes each thread's index to its neighbour through one array, then across the block through another.
#[kernel]
pub fn two_arrays(output: GlobalMut<[u32; 2]>) {
    let (near, far) = (shared_array::<u32, 64>(), shared_array::<u32, 64>());
    let own = thread::thread_idx_x();
    near.store(own, own);
    warp::sync_warp();
    far.store(own, 100 + near.load(own ^ 1));
    thread::sync_threads();
    output.store(own, [near.load(own), far.load(63 - own)]);
}

/// Copies two tiles of 32 vectors asynchronously, and reverses each as soon as it has come.
#[kernel]
pub fn copy_two_tiles(input: Global<[u32; 4]>, output: GlobalMut<[u32; 4]>) {
    let (tiles, own) = (shared_array::<[u32; 4], 64>(), thread::thread_idx_x());
    for first in [0, 32] {
        async_copy::start(tiles.offset(first + own), input.offset(first + own));
        async_copy::commit();
    }
    async_copy::wait::<1>();
    thread::sync_threads();
    output.store(own, tiles.load(31 - own));
    async_copy::wait::<0>();
    thread::sync_threads();
    output.store(32 + own, tiles.load(63 - own));
}

/// Plain data with fields of mixed sizes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    /// What each value is multiplied by.
    pub factor: u32,
    /// What is added to it then.
    pub addends: [u16; 2],
    /// How far it moves.
    pub rotation: u64,
}

/// One link of a chain of overlapping launches, each of which reads all that the one before wrote.
#[kernel]
pub fn link(input: Global<u32>, output: GlobalMut<u32>, count: u32, step: Step) {
    grid::allow_next();
    grid::wait_for_previous();
    let value = input.load((thread::index_1d() + step.rotation as usize) % count as usize);
    let addend = u32::from(step.addends[0] + step.addends[1]);
    output.store(thread::index_1d(), value.wrapping_mul(step.factor).wrapping_add(addend));
}

/// Writes the tier that it runs as, by its place in `Tier::ALL`. Older tiers must load it, though they lack
/// one of its instructions.
#[kernel]
pub fn own_tier(output: GlobalMut<u32>) {
    if simt::tier() >= simt::Tier::Sm90a {
        simt::barrier::fence_async();
    }
    output.store(0_u32, simt::tier() as u32);
}

/// Each block of a cluster fetches four words for all of them. It then writes its place in the cluster, and all the words.
#[kernel(tier = Sm90a, max_threads = 32)]
pub fn share_in_a_cluster(input: Global<u32>, output: GlobalMut<[u32; 3]>) {
    let (words, full) = (shared_array::<u32, 32>(), MBarrier::at(shared_array::<u64, 1>()));
    let (rank, size, own) = (cluster::rank(), cluster::size(), thread::thread_idx_x());
    let block = thread::block_idx_y() * thread::grid_dim_x() + thread::block_idx_x();
    if own == 0 {
        full.init(1);
    }
    cluster::sync();
    if own == 0 {
        full.arrive_expecting(16 * size);
        full.multicast(words.offset(4 * rank), input.offset(4 * block), 16);
    }
    full.wait(0);
    output.store(32 * block + own, [rank, size, words.load(own % (4 * size))]);
    cluster::sync();
}
