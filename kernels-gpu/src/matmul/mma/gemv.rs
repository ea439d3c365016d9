//! Quantized weights times up to 16 tokens, on tensor cores and in one launch.
//!
//! The dp4a GEMV runs out of arithmetic past four tokens, and a GEMM spends microseconds on packing its
//! activations and adding up its pieces. This kernel has the GEMV's shape and the GEMM's instruction.
//! A warp [meets the same 256 activations](crate::matmul::schedule::gemv) in patch after patch, so the idea is to *keep
//! the B operands in registers*: it narrows them itself, and only weights go through shared memory.
//!
//! ```text
//! warp 0: ring of patches ── decode ── mma ──> its share of 16 rows × 16 tokens ─┐
//! warp 1: ring of patches ── decode ── mma ──> its share ────────────────────────┼─ barrier ─> totals
//!   ..                                                                           ┘
//! ```

use core::array::from_fn;
use core::marker::PhantomData;

use compat::f16;
use simt::tensor::{Accumulator, Element, Fragment, FragmentB};
use simt::{Global, Shared, Tier, async_copy, dynamic_shared, grid, kernel, thread, tier, warp};

use super::copy;
use crate::formats::fragments::{CHUNK, OCTET};
use crate::formats::fragments::{Decoder, decode_chunk, group_bytes};
use crate::formats::layout::GROUP_ROWS;
use crate::formats::{RUN, SPAN};
use crate::matmul::Problem;
use crate::matmul::epilogue::Output;
use crate::matmul::prologue::scaling::{Scaling, largest};
use crate::matmul::schedule::gemv::{MAX_WARPS, Patch, Walk};

const SPAN_RUNS: usize = (SPAN / RUN) as usize;
const MOST_STAGES: u32 = 3;

/// The patches in a warp's ring. A third keeps memory busy for longer while the activations load.
const fn stages<D: Decoder>(tier: Tier) -> u32 {
    if matches!(tier, Tier::Sm90a) && group_bytes::<D>(SPAN) <= 3 << 10 { MOST_STAGES } else { 2 }
}

/// The dynamic shared memory that a block needs for each of its groups.
pub const fn shared_bytes_per_group(octets: u32) -> u32 {
    octets * OCTET * GROUP_ROWS * size_of::<f32>() as u32
}

/// And for each of its warps.
pub const fn shared_bytes_per_warp<D: Decoder>(octets: u32, tier: Tier) -> u32 {
    stages::<D>(tier) * group_bytes::<D>(SPAN) + 2 * shared_bytes_per_group(octets)
}

/// `x` must be floats, with tokens aligned to 16 bytes, and `k` whole chunks. Launch at most a block for
/// each group along x, and one for each `OCTETS` octets of tokens along y. It may overlap the kernel before.
#[kernel(max_threads = MAX_WARPS * warp::SIZE, D in crate::decoded_formats!, OCTETS in [1, 2])]
pub fn gemv_mma<D: Decoder<Operand = f16>, const OCTETS: usize>(
    x: Global<u8>,
    w: Global<u8>,
    y: Output,
    problem: Problem,
) {
    grid::allow_next();
    let walk = Walk::new(problem);
    let first @ Patch { span: warp, .. } = walk.first();
    let mut ring = Ring::<D>::start(w, problem, walk, first);
    let mut totals = Totals::<OCTETS>::new(Ring::<D>::memory(walk.warps).cast(), walk);
    let first_token = thread::block_idx_y() * OCTETS as u32 * OCTET;

    grid::wait_for_previous();
    let mut span = warp;
    // In the last pass along K a warp may have no span, but it still comes to the barriers.
    while (span - warp) * SPAN < problem.k {
        let octets: [Octet; OCTETS] =
            from_fn(|octet| Octet::load::<D>(x, problem, first_token + octet as u32 * OCTET, span));
        for slot in 0..walk.own_groups {
            let sums = multiply::<D, OCTETS>(ring.wait(), &octets, columns_in(problem, span));
            ring.refill();
            totals.add(slot, warp, sums, span == warp);
        }
        span += walk.warps;
    }
    totals.store(warp, y, first_token);
}

/// The columns of `span` that are inside the matrix.
fn columns_in(problem: Problem, span: u32) -> u32 {
    problem.k.saturating_sub(span * SPAN).min(SPAN)
}

fn multiply<D: Decoder<Operand = f16>, const OCTETS: usize>(
    patch: Shared<u8>,
    octets: &[Octet; OCTETS],
    columns: u32,
) -> [Accumulator; OCTETS] {
    let mut sums = [[0.0; 4]; OCTETS];
    for chunk in 0..SPAN / CHUNK {
        if chunk * CHUNK < columns {
            let a = decode_chunk::<D>(patch, chunk);
            for run in 0..a.len() {
                for octet in 0..OCTETS {
                    warp::mma(
                        a[run],
                        octets[octet].runs[4 * chunk as usize + run],
                        &mut sums[octet],
                    );
                }
            }
        }
    }
    from_fn(|octet| from_fn(|i| sums[octet][i] * octets[octet].factors[i % 2]))
}

/// A span of eight tokens, as B operands in the order in which the weights are decoded.
struct Octet {
    runs: [FragmentB<f16>; SPAN_RUNS],
    /// What undoes the scaling of the two tokens that this lane has sums for.
    factors: [f32; 2],
}

impl Octet {
    /// Past the last token or column any values will do, since their products are dropped.
    fn load<D: Decoder>(x: Global<u8>, problem: Problem, first_token: u32, span: u32) -> Self {
        let (g, t) = (warp::lane_id() / 4, warp::lane_id() % 4);
        let columns = columns_in(problem, span);
        // All lanes of a warp without a span read one token, which is cheapest. It also keeps the compiler
        // from working out the tokens' addresses before the first pass, for which there are no registers.
        let token = if columns > 0 { (first_token + g).min(problem.m - 1) } else { 0 };
        let start = |run: usize, in_run: u32| {
            let column = D::fragment_runs(run as u32 / 2)[run % 2] * RUN;
            let chunk = column - column % CHUNK;
            let chunk = if chunk < columns { span * SPAN + chunk } else { 0 };
            (chunk + in_run) as usize + (column % CHUNK) as usize
        };
        let values: [[f32; 4]; SPAN_RUNS] = if D::EVENS_FIRST {
            problem
                .load_floats(x, |run| (token, start(run, 4 * t)))
                .map(|[a, b, c, d]| [a, c, b, d])
        } else {
            let pair = |i: usize| (token, start(i / 2, 2 * t) + 8 * (i % 2));
            bytemuck::cast(problem.load_floats::<2, { 2 * SPAN_RUNS }>(x, pair))
        };

        let scaling =
            Scaling::for_largest(warp::reduce::<4, _>(largest(values.as_flattened()), u32::max));
        let pack = |low: f32, high: f32| f16::pack(scaling.apply(low), scaling.apply(high));
        let factor = scaling.factor() * problem.w_scale;
        Self {
            runs: values.map(|[a, b, c, d]| Fragment::new([pack(a, b), pack(c, d)])),
            factors: [0, 1].map(|i| warp::shuffle(factor, 4 * (2 * t + i))),
        }
    }
}

/// A warp's next few patches, on their way into shared memory.
struct Ring<D> {
    w: Global<u8>,
    problem: Problem,
    walk: Walk,
    memory: Shared<u8>,
    /// The stage of the oldest patch.
    stage: u32,
    /// The first patch that has not been started.
    next: Patch,
    format: PhantomData<D>,
}

impl<D: Decoder> Ring<D> {
    const PATCH_BYTES: u32 = group_bytes::<D>(SPAN);

    /// Where the ring of `warp` starts.
    fn memory(warp: u32) -> Shared<u8> {
        dynamic_shared().offset(warp * stages::<D>(tier()) * Self::PATCH_BYTES)
    }

    fn start(w: Global<u8>, problem: Problem, walk: Walk, next: Patch) -> Self {
        let mut ring = Self {
            w,
            problem,
            walk,
            memory: Self::memory(next.span),
            stage: 0,
            next,
            format: PhantomData,
        };
        // Only a loop of constant length is unrolled, and the tier is no constant yet.
        for stage in 0..MOST_STAGES {
            if stage < stages::<D>(tier()) {
                ring.refill();
            }
        }
        ring
    }

    /// The oldest patch.
    fn wait(&self) -> Shared<u8> {
        copy::wait_for_oldest(stages::<D>(tier()));
        warp::sync_warp();
        self.oldest()
    }

    /// Starts the next patch in place of the oldest.
    fn refill(&mut self) {
        let Patch { group, span } = self.next;
        let rows = self.w.offset((group * GROUP_ROWS) as usize * self.problem.w_stride as usize);
        let source = rows.offset(span as usize * Self::PATCH_BYTES as usize);
        let bytes = [group_bytes::<D>(columns_in(self.problem, span)), Self::PATCH_BYTES];
        warp::sync_warp();
        copy::start(self.oldest(), source, bytes, warp::lane_id(), warp::SIZE);
        async_copy::commit();
        self.next = self.walk.after(self.next);
        self.stage = if self.stage + 1 < stages::<D>(tier()) { self.stage + 1 } else { 0 };
    }

    fn oldest(&self) -> Shared<u8> {
        self.memory.offset(self.stage * Self::PATCH_BYTES)
    }
}

/// The sums of the block's groups, each as `[octet][lane][accumulator's 4]`.
struct Totals<const OCTETS: usize> {
    /// The warps' shares of one group, twice: so a warp can write the next while others add up the last.
    shares: Shared<f32>,
    totals: Shared<f32>,
    turn: u32,
    walk: Walk,
}

impl<const OCTETS: usize> Totals<OCTETS> {
    const OUTPUTS: u32 = OCTETS as u32 * OCTET * GROUP_ROWS;

    fn new(shares: Shared<f32>, walk: Walk) -> Self {
        Self { shares, totals: shares.offset(2 * walk.warps * Self::OUTPUTS), turn: 0, walk }
    }

    /// Adds every warp's `sums` to the block's group number `slot`, always in the same order.
    fn add(&mut self, slot: u32, warp: u32, sums: [Accumulator; OCTETS], is_first: bool) {
        let shares = self.shares.offset(self.turn * self.walk.warps * Self::OUTPUTS);
        let ours = shares.offset(warp * Self::OUTPUTS + 4 * warp::lane_id());
        for octet in 0..OCTETS {
            ours.store_vector(octet as u32 * 4 * warp::SIZE, sums[octet]);
        }
        thread::sync_threads();
        for_each_own(warp, Self::OUTPUTS, |output| {
            let share = |warp: u32| {
                if warp < self.walk.warps {
                    shares.offset(output).load(warp * Self::OUTPUTS)
                } else {
                    0.0
                }
            };
            let total = self.totals.offset(slot * Self::OUTPUTS + output);
            let before = if is_first { 0.0 } else { total.load(0_u32) };
            total.store(0_u32, (0..MAX_WARPS).map(share).sum::<f32>() + before);
        });
        self.turn ^= 1;
    }

    /// Neighbouring threads write neighbouring rows.
    fn store(self, warp: u32, y: Output, first_token: u32) {
        thread::sync_threads();
        for_each_own(warp, self.walk.own_groups * Self::OUTPUTS, |output| {
            let (octet, token, row) =
                (output / (OCTET * GROUP_ROWS), output / GROUP_ROWS % OCTET, output % GROUP_ROWS);
            let lane = 4 * (row % 8) + token / 2;
            let total = self.totals.load(4 * (octet * warp::SIZE + lane) + row / 8 * 2 + token % 2);
            let (slot, octet) = (octet / OCTETS as u32, octet % OCTETS as u32);
            y.store(first_token + octet * OCTET + token, Walk::first_row(slot) + row, total);
        });
    }
}

/// The block's threads take `0..count` in turn. That is a multiple of 32, so a warp's lanes stay together.
fn for_each_own(warp: u32, count: u32, mut work: impl FnMut(u32)) {
    let mut first = warp * warp::SIZE;
    while first < count {
        work(first + warp::lane_id());
        first += thread::block_dim_x();
    }
}
