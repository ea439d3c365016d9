//! The exercises, in the order of the chapters.

use exercise_kernels::{solution, start};
use simt::sim::Call::{
    AsyncCopy, ExpWithWgmmaInFlight, LoadMatrices, Mma, Multicast, ProductWithCopiesAhead, Wgmma,
};
use simt::sim::Operation::{Barrier, BulkCopy, GlobalLoad, GlobalStore, SharedLoad, Shuffle};

use crate::budget::Budget::{
    self, BlockSizeAtMost, BlocksAtMost, Calls, Dp4aProducts, Half2Products, NoBankConflicts,
    Requests, SectorsRead, SectorsWritten, SyncThreadsAtLeast, SyncThreadsAtMost, TensorProducts,
    ThreadsAtLeast, Uses, WholeWarps,
};
use crate::checks::{attention, basics, four_bit, matmul, model, quantized, rows, tensor_cores};
use crate::exercise::{Exercise, Version};

/// A row has the chapter, the name, the check, and the budgets. `+ launch` gives the check the learner's
/// own launch.
macro_rules! exercises {
    ($($chapter:literal $name:ident $(+ $launch:ident)?, $topic:literal, $check:path, $budgets:expr;)*) => {
        &[$(Exercise {
            module: stringify!($name),
            chapter: $chapter,
            topic: $topic,
            tier: || solution::$name::$name().tier(),
            ladder: stringify!($check),
            run_cases: |trial, version| match version {
                Version::Start => $check(trial, start::$name::$name() $(, start::$name::$launch)?),
                Version::Solution => $check(trial, solution::$name::$name() $(, solution::$name::$launch)?),
            },
            budgets: &$budgets,
            start_source: include_str!(concat!("../kernels/src/start/", stringify!($name), ".rs")),
            solution_source: include_str!(concat!("../kernels/src/solution/", stringify!($name), ".rs")),
            hints: include_str!(concat!("../hints/", stringify!($name), ".md")),
        }),*]
    };
}

// Each budget is worked out from the last case of its check.

/// A pass over so many f32s.
const fn sectors(values: u64) -> u64 {
    values / 8
}

/// A pass over 5000 f32s, with four for each lane.
const WIDE_REQUESTS: u64 = 5000_u64.div_ceil(4 * 32);
/// Both operands of 128 by 32, once for each of eight tiles of 16.
const F32_TILES: Budget = SectorsRead(2 * 8 * sectors(128 * 32));
/// The `fma`s of that product, each by a whole warp.
const F32_FMAS: u64 = 128 * 128 * 32 / 32;
const ON_TENSOR_CORES: Budget = TensorProducts(256 * 192 * 256);
/// 256 tokens for each of three tiles of rows, and 192 rows for each of four tiles of tokens. A line has 16 sectors.
const F16_TILES: Budget = SectorsRead((3 * 256 + 4 * 192) * 16);
/// The same, when two tiles of tokens share their rows.
const F16_TILES_IN_PAIRS: Budget = SectorsRead((3 * 256 + 2 * 192) * 16);
/// The queries of causal attention, and the keys that they see in all.
const QUERIES: u64 = 80;
const SEEN_KEYS: u64 = QUERIES * (QUERIES + 1) / 2;
/// That of a query, a key or a value.
const ROW_SECTORS: u64 = 4;
const KEYS_IN_TILES: Budget = SectorsRead(SEEN_KEYS * ROW_SECTORS * 3 / 4);

pub static EXERCISES: &[Exercise] = exercises! {
    2 hello, "a thread's place in the grid", basics::hello, [];
    2 vector_add + launch, "a kernel and its launch", basics::add,
        [ThreadsAtLeast(5000), WholeWarps, Requests(GlobalLoad, 2 * 5000_u64.div_ceil(32))];
    2 grid_stride + launch, "more values than threads", basics::add, [BlocksAtMost(2), ThreadsAtLeast(256)];
    2 add_bias + launch, "two dimensions", basics::add_bias, [ThreadsAtLeast(40 * 96)];
    3 column_sums + launch, "neighbouring lanes, neighbouring addresses", basics::column_sums,
        [SectorsRead(sectors(50 * 256))];
    3 wide_loads + launch, "16 bytes at a time", basics::add,
        [Requests(GlobalLoad, 2 * WIDE_REQUESTS), Requests(GlobalStore, WIDE_REQUESTS), SectorsRead(2 * sectors(5000))];
    4 reverse, "shared memory and its barrier", basics::reverse, [Uses(SharedLoad)];
    4 stencil + launch, "fetching once, using nine times", basics::stencil, [SectorsRead(sectors(2048) * 5 / 4)];
    4 transpose + launch, "bank conflicts", basics::transpose,
        [SectorsRead(sectors(64 * 96)), SectorsWritten(sectors(64 * 96)), NoBankConflicts, BlockSizeAtMost(256)];
    5 tree_sum + launch, "a tree in shared memory", rows::dots,
        [SectorsRead(2 * sectors(6 * 1024)), ThreadsAtLeast(6 * 128), Uses(SharedLoad), SyncThreadsAtLeast(5)];
    5 warp_sum + launch, "shuffles", rows::dots,
        [SectorsRead(2 * sectors(6 * 1024)), ThreadsAtLeast(6 * 128), SyncThreadsAtMost(1), Uses(Shuffle)];
    5 argmax, "reducing a pair", rows::argmax, [SectorsRead(sectors(4 * 1000))];
    6 swiglu + launch, "f16s, and a sigmoid that doesn't overflow", rows::swiglu, [Requests(GlobalLoad, 2 * 4096 / 256)];
    7 softmax + launch, "three passes", rows::softmax, [SectorsRead(3 * sectors(2 * 10_000)), Uses(Shuffle)];
    7 online_softmax + launch, "a total that is corrected", rows::softmax, [SectorsRead(2 * sectors(2 * 10_000)), Uses(Shuffle)];
    8 rms_norm, "a row in registers", rows::rms_norm, [SectorsRead(2 * sectors(4 * 1024))];
    8 layer_norm, "a variance that doesn't cancel", rows::layer_norm, [SectorsRead(sectors(4 * 1024))];
    9 gemm + launch, "a thread for each output", matmul::gemm, [ThreadsAtLeast(128 * 128), SectorsRead((1 + 4) * F32_FMAS)];
    9 coalesce + launch, "a warp for each output", matmul::gemv, [SectorsRead(2 * sectors(24 * 256))];
    10 tiles + launch, "tiles in shared memory", matmul::gemm, [F32_TILES, NoBankConflicts];
    11 strips + launch, "a strip of outputs in registers", matmul::gemm,
        [F32_TILES, Requests(SharedLoad, F32_FMAS * 5 / 4)];
    11 register_tile + launch, "a square of outputs in registers", matmul::gemm,
        [F32_TILES, Requests(SharedLoad, F32_FMAS / 2)];
    12 symmetric, "a scale for each block", quantized::symmetric, [SectorsRead(sectors(256))];
    12 asymmetric, "a scale and a minimum", quantized::asymmetric, [SectorsRead(sectors(256))];
    13 dequantize + launch, "Q4_0's bytes", quantized::dequantize, [SectorsWritten(sectors(40 * 32))];
    13 compensate, "Q4_1's compensation formula", quantized::gemv, [];
    14 dp4a, "four products in one instruction", quantized::gemv, [Dp4aProducts(5 * 70 * 32)];
    15 mma + launch, "a tensor core's fragments", tensor_cores::by_views, [ON_TENSOR_CORES];
    15 swizzle + launch, "swizzled tiles, and ldmatrix", tensor_cores::by_views,
        [ON_TENSOR_CORES, F16_TILES, Calls(LoadMatrices), NoBankConflicts];
    16 async_copy + launch, "copying ahead", tensor_cores::by_views,
        [ON_TENSOR_CORES, F16_TILES, Calls(AsyncCopy), Calls(ProductWithCopiesAhead), SyncThreadsAtMost(4 + 1)];
    17 unpack, "codes to f16s, two at a time", four_bit::unpack, [Half2Products(32 * 8)];
    17 gemv_words + launch, "multiplying as you unpack", four_bit::gemv, [ThreadsAtLeast(16)];
    17 gemv_vectors + launch, "32 weights in a load", four_bit::gemv, [ThreadsAtLeast(16 * 32), Requests(GlobalLoad, 16 * 2 * 6)];
    17 double_buffer, "a producer and a consumer", basics::double_buffer,
        [Uses(SharedLoad), SyncThreadsAtMost(0), Requests(Barrier, 2 * 5)];
    17 split_k, "the last block adds up", matmul::split_k, [SectorsRead(2 * sectors(3 * 2560) + 3 * 10)];
    18 gemv_rows + launch, "activations that serve several rows", four_bit::gemv, [Requests(GlobalLoad, 16 * 2 * 3)];
    19 wgmma + launch, "Hopper's tensor cores", tensor_cores::by_views,
        [ON_TENSOR_CORES, F16_TILES, Calls(Wgmma), Calls(ProductWithCopiesAhead)];
    19 tma + launch, "copies by the tile", tensor_cores::by_maps, [ON_TENSOR_CORES, Calls(Wgmma), Uses(BulkCopy), Calls(ProductWithCopiesAhead)];
    19 producer + launch, "a warp that only copies", tensor_cores::by_maps, [ON_TENSOR_CORES, Calls(Wgmma), SyncThreadsAtMost(1)];
    19 persistent + launch, "tile after tile", tensor_cores::by_maps,
        [ON_TENSOR_CORES, Calls(Wgmma), SyncThreadsAtMost(1), BlocksAtMost(3)];
    19 cluster + launch, "two blocks share their weights", tensor_cores::by_maps,
        [ON_TENSOR_CORES, Calls(Wgmma), Calls(Multicast), F16_TILES_IN_PAIRS];
    20 rope, "rotating pairs of channels", attention::rope, [SectorsRead(sectors(6 * 96))];
    20 attention + launch, "causal attention, as the formula reads", attention::causal,
        [SectorsRead((3 * SEEN_KEYS + QUERIES) * ROW_SECTORS)];
    20 online_attention + launch, "one pass over the keys", attention::causal,
        [SectorsRead((2 * SEEN_KEYS + QUERIES) * ROW_SECTORS)];
    21 flash_tiles + launch, "tiles of keys", attention::causal, [KEYS_IN_TILES, Uses(SharedLoad)];
    21 flash + launch, "flash attention on tensor cores", attention::causal,
        [KEYS_IN_TILES, Calls(Mma), TensorProducts(2 * SEEN_KEYS * 64), NoBankConflicts];
    21 overlap + launch, "a softmax beside a product", attention::causal,
        [KEYS_IN_TILES, Calls(Wgmma), TensorProducts(2 * SEEN_KEYS * 64), Calls(ExpWithWgmmaInFlight)];
    22 top_k, "choosing experts", model::top_k, [SectorsRead(sectors(6 * 32))];
    22 experts, "weights by index", model::experts,
        [SectorsRead(3 * 5 * (8 + 5 * sectors(64))), Requests(Shuffle, 3 * 5 * (8 + 5))];
    24 fused_norm, "two ops in one launch", model::fused_norm, [SectorsRead(3 * sectors(6 * 256))];
    25 strides + launch, "ggml's views", model::strides, [SectorsWritten(sectors(8 * 5 * 6))];
    26 fast_gemv + launch, "your fastest kernel", four_bit::fast_gemv, [ThreadsAtLeast(512), SectorsRead(12_000)];
};
