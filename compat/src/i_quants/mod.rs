//! The I-quants of up to three bits: 256 values in a block, which names them four or eight at a time by a
//! point of a grid.

pub mod grids;
mod iq1;
mod iq2;
mod iq3;

pub use iq1::{BlockIQ1M, BlockIQ1S};
pub use iq2::{BlockIQ2S, BlockIQ2XS, BlockIQ2XXS};
pub use iq3::{BlockIQ3S, BlockIQ3XXS};

/// The three levels of the 2-bit grids.
pub const IQ2_MAGNITUDES: [u8; 3] = [8, 25, 43];

/// Point `index` of a `grid`. Bits of the index that are too high for it are ignored.
#[inline]
pub fn point<const POINTS: usize>(grid: &[u32; POINTS], index: u32) -> u32 {
    grid[index as usize % POINTS]
}

/// Eight signs from the low seven of `bits`. An even number of them are always negative.
#[inline]
pub fn with_eighth_sign(bits: u32) -> u32 {
    let seven = bits & 0x7F;
    seven | (seven.count_ones() & 1) << 7
}

/// Which level value `index` of a block has, given the point of eight values that it is in.
#[inline]
fn level(point: u32, index: usize) -> usize {
    (point >> (4 * (index % 8)) & 0xF) as usize
}

/// Value `index` of a block, given the `signs` of the eight that it is among.
#[inline]
fn signed(magnitude: u8, signs: u32, index: usize) -> i32 {
    if signs >> (index % 8) & 1 == 0 { magnitude.into() } else { -i32::from(magnitude) }
}

/// Nibble `index` of `bytes`, where low ones come first.
#[inline]
fn nibble(bytes: &[u8], index: usize) -> u8 {
    bytes[index / 2] >> (index % 2 * 4) & 0xF
}
