"""Writes ggml-golden.gguf: awkward inputs, beside what ggml itself makes of them.

It first encodes the sample's f16 weights again, in each format.

Usage: python make_golden.py path/to/libggml-base.so
"""

import argparse
import ctypes
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

HERE = Path(__file__).parent
SAMPLE = HERE / "smollm2-sample.gguf"
SEED = 1

COLUMNS = 512
REAL_ROWS = 4
RANDOM_ROWS = 6

INPUT_BLOCKS = 512
CANDIDATE_BLOCKS = 2**19
SENSITIVE_BLOCKS_PER_FORMAT = 200


@dataclass(frozen=True)
class Format:
    """A block format, named as in ggml's functions."""

    c_name: str
    block_values: int
    block_bytes: int
    f16_offsets: tuple[int, ...]
    needs_importances: bool = False

    @property
    def name(self) -> str:
        return self.c_name.lower()

    @property
    def dtype(self) -> gguf.GGMLQuantizationType:
        return gguf.GGMLQuantizationType[self.c_name.upper()]


Q4_0 = Format("q4_0", 32, 18, (0,))
Q5_0 = Format("q5_0", 32, 22, (0,))
Q8_1 = Format("q8_1", 32, 36, (0, 2))
IQ4_NL = Format("iq4_nl", 32, 18, (0,))
IQ1_M = Format("iq1_m", 256, 56, (), needs_importances=True)
NOT_WEIGHTS = (Q8_1,)
QUANTIZABLE = (
    Q4_0,
    Format("q4_1", 32, 20, (0, 2)),
    Q5_0,
    Format("q5_1", 32, 24, (0, 2)),
    Format("q8_0", 32, 34, (0,)),
    Q8_1,
    IQ4_NL,
)
FORMATS = (
    *QUANTIZABLE,
    Format("q4_K", 256, 144, (0, 2)),
    Format("q5_K", 256, 176, (0, 2)),
    Format("q6_K", 256, 210, (208,)),
    Format("q3_K", 256, 110, (108,)),
    Format("iq2_s", 256, 82, (0,)),
    Format("mxfp4", 32, 17, ()),
    Format("q2_K", 256, 84, (80, 82)),
    Format("iq1_s", 256, 50, (0,), needs_importances=True),
    IQ1_M,
    Format("iq2_xxs", 256, 66, (0,), needs_importances=True),
    Format("iq2_xs", 256, 74, (0,), needs_importances=True),
    Format("iq3_xxs", 256, 98, (0,)),
    Format("iq3_s", 256, 110, (0,)),
    Format("iq4_xs", 256, 136, (0,)),
    Format("tq1_0", 256, 54, (52,)),
    Format("tq2_0", 256, 66, (64,)),
    Format("nvfp4", 64, 36, ()),
    Format("q1_0", 128, 18, (0,)),
    Format("q2_0", 64, 18, (0,)),
)


class Ggml:
    """ggml's reference codecs, on arrays that have a block in each row."""

    def __init__(self, library: Path) -> None:
        self.library = ctypes.CDLL(str(library.resolve()))

    def quantize(self, fmt: Format, values: Floats) -> Bytes:
        values = np.ascontiguousarray(values)
        blocks = np.zeros((values.size // fmt.block_values, fmt.block_bytes), np.uint8)
        self.library.ggml_quantize_init(int(fmt.dtype))
        if fmt.needs_importances:
            # These have no `_ref` function. Each block is a row, and all count alike.
            importances = np.ones(fmt.block_values, np.float32)
            shape = map(ctypes.c_int64, (len(blocks), fmt.block_values))
            function = self.library[f"quantize_{fmt.c_name}"]
            function(values.ctypes, blocks.ctypes, *shape, importances.ctypes)
            return blocks
        function = self.library[f"quantize_row_{fmt.c_name}_ref"]
        function(values.ctypes, blocks.ctypes, ctypes.c_int64(values.size))
        if fmt is IQ4_NL:
            # ggml gives a negligible block whatever codes the one before it had.
            blocks[abs(values.reshape(-1, 32)).max(axis=1) < 1e-15, 2:] = 0
        return blocks

    def dequantize(self, fmt: Format, blocks: Bytes) -> Floats:
        if fmt is Q8_1:
            # ggml only ever multiplies by Q8_1, and has no dequantizer for it.
            scales: Floats = blocks[:, :2].view(np.float16).astype(np.float32)
            return scales * blocks[:, 4:].view(np.int8).astype(np.float32)
        values = np.zeros((len(blocks), fmt.block_values), np.float32)
        function = self.library[f"dequantize_row_{fmt.c_name}"]
        function(blocks.ctypes, values.ctypes, ctypes.c_int64(values.size))
        return values


def real_blocks(fmt: Format, count: int) -> Bytes:
    name = f"{fmt.name}_bytes" if fmt in NOT_WEIGHTS else fmt.name
    sample = gguf.GGUFReader(SAMPLE)
    tensor = next(tensor for tensor in sample.tensors if tensor.name == name)
    blocks = np.frombuffer(tensor.data.tobytes(), np.uint8)
    return blocks.reshape(-1, fmt.block_bytes)[:count]


def random_blocks(
    fmt: Format, count: int, rng: np.random.Generator, *, subnormal: bool
) -> Bytes:
    """Random bits, except that the f16 fields are finite and alternate in sign."""
    blocks = rng.integers(0, 256, (count, fmt.block_bytes), dtype=np.uint8)
    least_normal, infinity = 0x0400, 0x7C00
    low, high = (1, least_normal) if subnormal else (least_normal, infinity)
    for field, offset in enumerate(fmt.f16_offsets):
        signs = (np.arange(count) >> field) & 1
        bits = (signs << 15 | rng.integers(low, high, count)).astype("<u2")
        blocks[:, offset : offset + 2] = bits.view(np.uint8).reshape(count, 2)
    if fmt is IQ1_M:
        # Its f16 is in four nibbles. Without this bit of the exponent, it is finite.
        blocks[:, 53] &= 0xBF
    return blocks


def blocks_to_decode(ggml: Ggml, fmt: Format, rng: np.random.Generator) -> Bytes:
    per_row = COLUMNS // fmt.block_values
    return np.concatenate(
        [
            real_blocks(fmt, REAL_ROWS * per_row),
            random_blocks(fmt, RANDOM_ROWS * per_row, rng, subnormal=False),
            random_blocks(fmt, per_row, rng, subnormal=True),
            np.zeros((per_row // 2, fmt.block_bytes), np.uint8),
            ggml.quantize(fmt, np.zeros(COLUMNS // 2, np.float32)),
        ]
    )


def round_to_bf16(values: Floats) -> Floats:
    bits = values.view(np.uint32)
    nearest_even = bits + np.uint32(0x7FFF) + (bits >> 16 & 1)
    return (nearest_even & np.uint32(0xFFFF0000)).view(np.float32)


def low_nibbles(values: Floats, zero: int, *, fused: bool) -> Bytes:
    """The last 16 bytes of Q4_0 (zero 8) or Q5_0 (zero 16) blocks."""
    extreme = np.take_along_axis(values, abs(values).argmax(1, keepdims=True), 1)
    steps = np.float32(1) / (extreme / np.float32(-zero))
    # A product of two f32 is exact in f64, as it is inside a fused multiply-add.
    products = values.astype(np.float64) * steps if fused else values * steps
    codes = (products + (zero + 0.5)).astype(np.float32).astype(np.uint8)
    nibbles = np.minimum(codes, 2 * zero - 1) & 0xF
    return np.asarray(nibbles[:, :16] | nibbles[:, 16:] << 4, np.uint8)


def sensitive_to_fusing(ggml: Ggml, fmt: Format, zero: int, values: Floats) -> Floats:
    """Some of the blocks whose codes a fused multiply-add would change."""
    unfused = low_nibbles(values, zero, fused=False)
    if not np.array_equal(ggml.quantize(fmt, values)[:, -16:], unfused):
        raise SystemExit("this ggml fuses multiply-adds: build with -ffp-contract=off")
    changed = (low_nibbles(values, zero, fused=True) != unfused).any(axis=1)
    print(f"fusing would change {changed.sum()} of {len(values)} {fmt.name} blocks")
    return values[np.flatnonzero(changed)[:SENSITIVE_BLOCKS_PER_FORMAT]]


def edge_blocks() -> Floats:
    ramp = np.linspace(-1, 1, 32)
    halves = np.arange(31) - 15.5
    blocks = [
        # Zeros of each sign, and of both in either order.
        np.full(32, 0.0),
        np.full(32, -0.0),
        np.tile([0.0, -0.0], 16),
        np.tile([-0.0, 0.0], 16),
        # Ties for the greatest magnitude, where the earlier one sets the scale's sign.
        ramp,
        -ramp,
        np.tile([3.0, -3.0], 16),
        np.tile([-3.0, 3.0], 16),
        # Constants. The last overflows Q8_1's sum.
        np.full(32, 1.0),
        np.full(32, -0.3),
        np.full(32, 4096.0),
        # One value among zeros, at either end.
        np.r_[5.0, np.zeros(31)],
        np.r_[np.zeros(31), -5.0],
        # Scales that are powers of two, with every other value halfway between codes.
        np.r_[127.0, halves],
        np.r_[halves, -127.0],
        np.r_[127.0, halves + 110] / 64,
        np.r_[-8.0, halves % 16 - 8],
        np.r_[16.0, halves],
        np.r_[0.0, 15.0, np.arange(30) % 15 + 0.5],
        np.r_[0.0, 31.0, np.arange(30) + 0.5],
        # Scales that are large, subnormal and zero once narrowed to f16.
        ramp * 6e4,
        ramp * 1e-4,
        ramp * 1e-12,
    ]
    return round_to_bf16(np.array(blocks, np.float32))


def blocks_to_encode(ggml: Ggml, rng: np.random.Generator) -> Floats:
    normal = round_to_bf16(rng.standard_normal((CANDIDATE_BLOCKS, 32), np.float32))
    first_half, second_half = np.split(normal, 2)
    chosen = [
        edge_blocks(),
        sensitive_to_fusing(ggml, Q4_0, 8, first_half),
        sensitive_to_fusing(ggml, Q5_0, 16, second_half),
    ]
    return np.concatenate([*chosen, normal])[:INPUT_BLOCKS]


def add_blocks(
    writer: gguf.GGUFWriter, name: str, fmt: Format, blocks: Bytes, columns: int
) -> None:
    rows = len(blocks) * fmt.block_values // columns
    # Given unsigned bytes, the package would work the shape out from its own table of
    # block sizes, which has 40 bytes for Q8_1.
    writer.add_tensor(name, blocks.view(np.int8), (rows, columns), fmt.dtype)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def encode_sample(ggml: Ggml) -> None:
    weights = np.array(gguf.GGUFReader(SAMPLE).tensors[0].data, np.float16)
    writer = gguf.GGUFWriter(SAMPLE, arch="sample")
    writer.add_tensor("f16", weights)
    encoded = {fmt: ggml.quantize(fmt, weights.astype(np.float32)) for fmt in FORMATS}
    untyped = {fmt: encoded.pop(fmt).view(np.int8) for fmt in NOT_WEIGHTS}
    for fmt, blocks in encoded.items():
        add_blocks(writer, fmt.name, fmt, blocks, weights.shape[1])
    for fmt, raw in untyped.items():
        writer.add_tensor(f"{fmt.name}_bytes", raw.reshape(len(weights), -1))
    finish(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="ggml's libggml-base shared library")
    ggml = Ggml(parser.parse_args().library)
    encode_sample(ggml)
    rng = np.random.default_rng(SEED)
    writer = gguf.GGUFWriter(HERE / "ggml-golden.gguf", arch="golden")

    for fmt in FORMATS:
        blocks = blocks_to_decode(ggml, fmt, rng)
        add_blocks(writer, fmt.name, fmt, blocks, COLUMNS)
        values = ggml.dequantize(fmt, blocks).reshape(-1, COLUMNS)
        writer.add_tensor(f"{fmt.name}.f32", values)

    inputs = blocks_to_encode(ggml, rng)
    bf16_bits = (inputs.view(np.uint32) >> 16).astype(np.uint16)
    writer.add_tensor("bf16_input", bf16_bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    for fmt in QUANTIZABLE:
        blocks = ggml.quantize(fmt, inputs)
        add_blocks(writer, f"bf16_input.{fmt.name}", fmt, blocks, 32)
    finish(writer)


if __name__ == "__main__":
    main()
