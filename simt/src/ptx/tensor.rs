//! Half-precision arithmetic and tensor cores.

use core::arch::asm;

use seq_macro::seq;

use super::Pointer;
use crate::tensor::{
    Accumulator, AccumulatorTile, Element, Layout, OperandTile, SharedOperand, TILE_ROW_BYTES,
};

#[inline]
pub fn fma_half2(a: u32, b: u32, c: u32) -> u32 {
    let result;
    // SAFETY: it touches only its registers.
    unsafe {
        asm!(
            "fma.rn.f16x2 {}, {}, {}, {};",
            out(reg32) result,
            in(reg32) a,
            in(reg32) b,
            in(reg32) c,
            options(pure, nomem, nostack),
        );
    }
    result
}

/// As a cast rather than `asm!`, it folds for a constant, and cancels against `f16_to_f32`.
#[inline]
pub fn splat_half2(value: f32) -> u32 {
    bytemuck::cast([(value as f16).to_bits(); 2])
}

/// LLVM would make a multiplication of it, in which `ptxas` doesn't recognize the pattern.
#[inline]
pub fn twice(half: u16) -> u32 {
    let pair;
    // SAFETY: it touches only its registers.
    unsafe {
        asm!("mov.b32 {0}, {{{1}, {1}}};", out(reg32) pair, in(reg16) half, options(pure, nomem, nostack))
    }
    pair
}

#[inline]
pub fn pack<T: Element>(low: f32, high: f32) -> u32 {
    let pair;
    macro_rules! convert {
        ($type:literal, turing: $($code:literal),+) => {
            // SAFETY: it touches only its registers. Were it `pure`, LLVM would put it off until its result
            // is needed, and keep two registers until then instead of one.
            unsafe {
                asm!(
                    "#if sm_80", concat!("cvt.rn.", $type, "x2.f32 {pair}, {high}, {low};"),
                    "#else", $($code),+, "#endif",
                    pair = out(reg32) pair, low = in(reg32) low, high = in(reg32) high, options(nomem, nostack),
                )
            }
        };
    }
    if T::IS_BF16 {
        // To round to even, add just under half a unit of the result, and its last bit.
        convert!("bf16", turing:
            "{{ .reg .b32 l, h; .reg .pred nan;",
            "bfe.u32 l, {low}, 16, 1; add.u32 l, l, {low}; add.u32 l, l, 0x7FFF;",
            "bfe.u32 h, {high}, 16, 1; add.u32 h, h, {high}; add.u32 h, h, 0x7FFF;",
            "testp.notanumber.f32 nan, {low}; selp.b32 l, 0x7FFF0000, l, nan;",
            "testp.notanumber.f32 nan, {high}; selp.b32 h, 0x7FFF0000, h, nan;",
            "prmt.b32 {pair}, l, h, 0x7632; }}"
        );
    } else {
        convert!("f16", turing:
            "{{ .reg .b16 l, h; cvt.rn.f16.f32 l, {low}; cvt.rn.f16.f32 h, {high}; mov.b32 {pair}, {{l, h}}; }}"
        );
    }
    pair
}

#[inline]
pub fn load_matrices<const TRANSPOSED: bool>(row: Pointer) -> [u32; 4] {
    let (a, b, c, d);
    macro_rules! load {
        ($order:literal) => {
            // SAFETY: whoever launched the kernel vouched for its addresses, and that the whole warp is here.
            unsafe {
                asm!(
                    concat!("ldmatrix.sync.aligned.m8n8.x4", $order, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                    out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d,
                    in(reg32) row.address() as u32,
                    options(readonly, nostack),
                )
            }
        };
    }
    if TRANSPOSED {
        load!(".trans");
    } else {
        load!("");
    }
    [a, b, c, d]
}

#[inline]
pub fn warp_mma<T: Element>(a: [u32; 4], b: [u32; 2], c: &mut Accumulator) {
    macro_rules! multiply {
        ($($code:literal),+) => {
            // SAFETY: it touches only its registers, and the whole warp is here.
            unsafe {
                asm!(
                    $($code),+,
                    inout(reg32) c[0], inout(reg32) c[1], inout(reg32) c[2], inout(reg32) c[3],
                    in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
                    options(nomem, nostack),
                )
            }
        };
    }
    if T::IS_BF16 {
        multiply!(
            "#if sm_80",
            "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}};",
            "#else",
            "trap;",
            "#endif"
        );
    } else {
        multiply!(
            "#if sm_80",
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}};",
            // Turing goes only 8 along K at a time, with the same layout for each half.
            "#else",
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{{0},{1},{2},{3}}}, {{{4},{5}}}, {{{8}}}, {{{0},{1},{2},{3}}};",
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{{0},{1},{2},{3}}}, {{{6},{7}}}, {{{9}}}, {{{0},{1},{2},{3}}};",
            "#endif"
        );
    }
}

/// The hardware takes a lane's two values of a row as numbers `t` and `t + 4` along K. It does so for both operands, and a sum
/// doesn't depend on the order of its terms.
#[inline]
pub fn warp_mma_tf32(a: Accumulator, b: [f32; 2], c: &mut Accumulator) {
    // SAFETY: it touches only its registers, and the whole warp is here.
    unsafe {
        asm_from!(
            "sm_80",
            "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}};",
            inout(reg32) c[0], inout(reg32) c[1], inout(reg32) c[2], inout(reg32) c[3],
            in(reg32) a[0].to_bits(), in(reg32) a[2].to_bits(), in(reg32) a[1].to_bits(), in(reg32) a[3].to_bits(),
            in(reg32) b[0].to_bits(), in(reg32) b[1].to_bits(),
            options(nomem, nostack),
        );
    }
}

/// The upper half of a matrix descriptor: the 128-byte swizzle, with 1024 bytes to each eight rows.
const TILE_LAYOUT: u32 = 1 << 30 | (1024 / 16);

/// A descriptor counts in units of this many bytes.
const UNIT: u32 = 16;

/// One `wgmma` of 16 values along K, which names each of its accumulators. `$a` is the text of its A operand, and `$flags` that of what
/// follows the scales.
macro_rules! wgmma {
    ($type:literal, $rows:literal, $c:ident, [$($i:literal)*], $before:literal, $a:literal, $flags:literal, $($operands:tt)*) => {
        // SAFETY: whoever launched the kernel vouched for the tiles, and that the whole warpgroup is here.
        unsafe {
            asm_from!(
                "sm_90a",
                concat!(
                    "{{ .reg .b64 a, b; mov.b64 b, {{{b}, {layout}}};", $before,
                    " wgmma.mma_async.sync.aligned.m64n", $rows, "k16.f32.", $type, ".", $type,
                    " {{{0}", $(",{", $i, "}",)* "}}, ", $a, ", b, {adds}, 1, 1, ", $flags, "; }}"
                ),
                inout(reg32) $c[0], $(inout(reg32) $c[$i],)*
                layout = const TILE_LAYOUT, $($operands)*
                options(nostack),
            )
        }
    };
}

/// [`wgmma`] for the function's own `T` and `FRAGMENTS`.
macro_rules! wgmma_of_any_shape {
    ($c:ident, $rest:tt) => {
        wgmma_of_any_shape!($c, $rest, 8 4, 16 8, 32 16, 64 32, 80 40, 96 48, 128 64, 256 128)
    };
    ($c:ident, $rest:tt, $($rows:literal $sums:literal),*) => {$(
        wgmma_of_any_shape!(@one $c, $rows, $sums, $rest);
    )*};
    (@one $c:ident, $rows:literal, $sums:literal, [$($rest:tt)*]) => {
        seq!(I in 1..$sums {
            if const { 8 * FRAGMENTS == $rows && T::IS_BF16 } {
                wgmma!("bf16", $rows, $c, [#(I)*], $($rest)*);
            } else if const { 8 * FRAGMENTS == $rows } {
                wgmma!("f16", $rows, $c, [#(I)*], $($rest)*);
            }
        })
    };
}

/// `b` is the lower half of B's descriptor.
#[inline]
fn multiply_step<T: Element, const FRAGMENTS: usize, const TRANSPOSED: bool>(
    a: [u32; 4],
    b: u32,
    c: &mut [Accumulator; FRAGMENTS],
) {
    let c = c.as_flattened_mut();
    wgmma_of_any_shape!(c, [
        "", "{{{a0},{a1},{a2},{a3}}}", "{transposed}",
        a0 = in(reg32) a[0], a1 = in(reg32) a[1], a2 = in(reg32) a[2], a3 = in(reg32) a[3],
        b = in(reg32) b, adds = const 1, transposed = const TRANSPOSED as u32,
    ]);
}

/// The same, where `a` is both halves of a descriptor.
#[inline]
fn multiply_step_from_shared<T: Element, const FRAGMENTS: usize, const ADDS: bool>(
    a: [u32; 2],
    b: u32,
    c: &mut [Accumulator; FRAGMENTS],
) {
    let c = c.as_flattened_mut();
    wgmma_of_any_shape!(c, [
        " mov.b64 a, {{{low}, {high}}};", "a", "0, 0",
        low = in(reg32) a[0], high = in(reg32) a[1], b = in(reg32) b, adds = const ADDS as u32,
    ]);
}

/// The lower half of the descriptor of an operand at `start`. In a cluster, an address has its block's rank in its high bits. Those
/// would be added to the stride that comes next in the descriptor, if the layout `has_a_stride` there.
#[inline]
fn start_of(start: Pointer, has_a_stride: bool) -> u32 {
    const ADDRESS_BITS: u32 = (1 << 14) - 1;
    let units = start.address() as u32 / UNIT;
    if has_a_stride { units & ADDRESS_BITS } else { units }
}

/// How far a `step` along K is from the start of an operand whose rows run along K, in panels of so many `rows`.
#[inline]
fn step_along_rows(step: u32, rows: u32) -> u32 {
    (step / 4 * rows * TILE_ROW_BYTES + step % 4 * 32) / UNIT
}

/// Keeps the compiler from moving work on these registers past this point, in either direction.
#[inline]
fn pin<T: bytemuck::Pod>(registers: &mut [T]) {
    for register in bytemuck::cast_slice_mut::<T, u32>(registers) {
        // SAFETY: a comment does nothing.
        unsafe { asm!("// {}", inout(reg32) * register, options(nomem, nostack)) }
    }
}

/// A zero that LLVM can't share with another.
#[inline]
pub fn separate_zero() -> f32 {
    let zero;
    // SAFETY: it touches only its register.
    unsafe { asm!("mov.b32 {}, 0;", out(reg32) zero, options(nomem, nostack)) }
    zero
}

/// Only the simulator keeps track of which registers a `wgmma` is using.
pub struct InFlight;

impl InFlight {
    #[inline]
    pub const fn new() -> Self {
        Self
    }

    #[inline]
    pub fn check(&self, _use: &str) {}
}

#[inline]
pub fn wgmma_issue<
    T: Element,
    const STEPS: usize,
    const FRAGMENTS: usize,
    const TRANSPOSED: bool,
>(
    a: &OperandTile<T, STEPS>,
    b: Pointer,
    first_step: u32,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    const STEP_OF_ROWS: u32 = 16 * TILE_ROW_BYTES / UNIT;
    let start = start_of(b, TRANSPOSED);
    let mut a = a.fragments.map(|fragment| fragment.words);
    pin(&mut a);
    as_one_group(c, |c| {
        for step in 0..STEPS as u32 {
            let b = match TRANSPOSED {
                // From bit 16 on, a descriptor says how far the next 64 columns are.
                true => start + (step * STEP_OF_ROWS + ((STEPS as u32 * STEP_OF_ROWS) << 16)),
                false => start + step_along_rows(first_step + step, 8 * FRAGMENTS as u32),
            };
            multiply_step::<T, FRAGMENTS, TRANSPOSED>(a[step as usize], b, c);
        }
    });
}

#[inline]
pub fn wgmma_issue_from_shared<T: Element, const FRAGMENTS: usize, const ADDS: bool>(
    a: SharedOperand<T>,
    b: Pointer,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    let a_start = start_of(a.start.pointer, matches!(a.layout, Layout::CoreMatrices { .. }));
    let b_start = start_of(b, false);
    let steps = if let Layout::Swizzled { panels } = a.layout { 4 * panels } else { 4 };
    let a = |step: u32| match a.layout {
        Layout::Swizzled { .. } => [a_start + step_along_rows(step, 64), TILE_LAYOUT],
        Layout::CoreMatrices { to_the_right, below } => [
            a_start + (2 * step * to_the_right / UNIT + ((to_the_right / UNIT) << 16)),
            below / UNIT,
        ],
    };
    let b = |step: u32| b_start + step_along_rows(step, 8 * FRAGMENTS as u32);
    as_one_group(c, |c| {
        multiply_step_from_shared::<T, FRAGMENTS, ADDS>(a(0), b(0), c);
        for step in 1..steps {
            multiply_step_from_shared::<T, FRAGMENTS, true>(a(step), b(step), c);
        }
    });
}

#[inline]
fn as_one_group<const FRAGMENTS: usize>(
    c: &mut AccumulatorTile<FRAGMENTS>,
    multiply: impl FnOnce(&mut [Accumulator; FRAGMENTS]),
) {
    pin(&mut c.fragments);
    // SAFETY: it only orders this warpgroup's use of registers.
    unsafe { asm_from!("sm_90a", "wgmma.fence.sync.aligned;", options(nostack)) }
    multiply(&mut c.fragments);
    // SAFETY: it only closes the group.
    unsafe { asm_from!("sm_90a", "wgmma.commit_group.sync.aligned;", options(nostack)) }
}

#[inline]
pub fn wgmma_wait<const PENDING: usize>() {
    // SAFETY: it only waits.
    unsafe {
        asm_from!("sm_90a", "wgmma.wait_group.sync.aligned {};", const PENDING, options(nostack))
    }
}

#[inline]
pub fn wgmma_hand_back<const FRAGMENTS: usize>(c: &mut AccumulatorTile<FRAGMENTS>) {
    pin(&mut c.fragments);
}

#[inline]
pub fn set_registers<const REGISTERS: u32, const MORE: bool>() {
    if MORE {
        // SAFETY: `ptxas` checks that the code that follows fits.
        unsafe {
            asm_from!("sm_90a", "setmaxnreg.inc.sync.aligned.u32 {};", const REGISTERS, options(nostack))
        }
    } else {
        // SAFETY: as above.
        unsafe {
            asm_from!("sm_90a", "setmaxnreg.dec.sync.aligned.u32 {};", const REGISTERS, options(nostack))
        }
    }
}
