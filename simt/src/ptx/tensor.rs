//! Half-precision arithmetic and tensor cores.

use core::arch::asm;

use seq_macro::seq;

use super::Pointer;
use crate::tensor::{Accumulator, AccumulatorTile, Element, OperandTile, TILE_ROW_BYTES};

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

/// One `wgmma` of 16 values along K, which names each of its accumulators.
macro_rules! wgmma {
    ($type:literal, $rows:literal, $a:ident, $start:ident, $c:ident, $($i:literal)*) => {
        // SAFETY: whoever launched the kernel vouched for the tile, and that the whole warpgroup is here.
        unsafe {
            asm_from!(
                "sm_90a",
                concat!(
                    "{{ .reg .b64 descriptor; mov.b64 descriptor, {{{start}, {layout}}};",
                    " wgmma.mma_async.sync.aligned.m64n", $rows, "k16.f32.", $type, ".", $type,
                    " {{{0}", $(",{", $i, "}",)* "}}, {{{a0},{a1},{a2},{a3}}}, descriptor, 1, 1, 1, {transposed}; }}"
                ),
                inout(reg32) $c[0], $(inout(reg32) $c[$i],)*
                a0 = in(reg32) $a[0], a1 = in(reg32) $a[1], a2 = in(reg32) $a[2], a3 = in(reg32) $a[3],
                start = in(reg32) $start, layout = const TILE_LAYOUT, transposed = const TRANSPOSED as u32,
                options(nostack),
            )
        }
    };
}

#[inline]
fn multiply_step<T: Element, const FRAGMENTS: usize, const TRANSPOSED: bool>(
    a: [u32; 4],
    start: u32,
    c: &mut [Accumulator; FRAGMENTS],
) {
    let c = c.as_flattened_mut();
    macro_rules! shapes {
        ($($rows:literal $sums:literal),*) => {$(
            if 8 * FRAGMENTS == $rows {
                seq!(I in 1..$sums {
                    if T::IS_BF16 {
                        wgmma!("bf16", $rows, a, start, c, #(I)*);
                    } else {
                        wgmma!("f16", $rows, a, start, c, #(I)*);
                    }
                });
            }
        )*};
    }
    shapes!(8 4, 16 8, 32 16, 64 32, 96 48, 128 64, 256 128);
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
pub fn wgmma_issue<T: Element, const FRAGMENTS: usize, const TRANSPOSED: bool>(
    a: &OperandTile<T, 4>,
    b: Pointer,
    c: &mut AccumulatorTile<FRAGMENTS>,
) {
    // A descriptor counts in units of 16 bytes, so a step along a row adds 2.
    let start = b.address() as u32 / 16;
    let (mut a, c) = (a.fragments.map(|fragment| fragment.words), &mut c.fragments);
    pin(&mut a);
    pin(c);
    // SAFETY: it only orders this warpgroup's use of registers.
    unsafe { asm_from!("sm_90a", "wgmma.fence.sync.aligned;", options(nostack)) }
    for (step, &a) in a.iter().enumerate() {
        if TRANSPOSED {
            for (tile, c) in c.as_chunks_mut().0.iter_mut().enumerate() {
                let row = (64 * tile + 16 * step) as u32;
                multiply_step::<T, 8, true>(a, start + row * (TILE_ROW_BYTES / 16), c);
            }
        } else {
            multiply_step::<T, FRAGMENTS, false>(a, start + 2 * step as u32, c);
        }
    }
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
