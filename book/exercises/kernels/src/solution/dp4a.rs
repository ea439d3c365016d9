//! One mask turns four nibbles into four bytes, and those meet four neighbouring activations. The codes are
//! under 16, so it doesn't matter that `dp4a` takes them as signed.
//!
//! Reading words also halves the loads. As structs these blocks are aligned to two bytes, but their sizes
//! are multiples of four. Q4_0's 18 bytes are not, which is one reason why the shipped kernels repack it.

use compat::{BlockQ4_1, BlockQ8_1, f16};
use simt::{Global, GlobalMut, f16_to_f32, kernel, thread, warp};

const LOW_NIBBLES: u32 = 0x0F0F_0F0F;

/// `y[row]` is the dot product of `x` with that row of `w`. Each has so many `blocks`. It is launched as a
/// thread block of one warp for each row.
#[kernel]
pub fn dp4a(x: Global<BlockQ8_1>, w: Global<BlockQ4_1>, y: GlobalMut<f32>, blocks: u32) {
    let (x, w) = (x.cast::<[u32; 9]>(), w.cast::<[u32; 5]>());
    let (row, lane) = (thread::block_idx_x(), warp::lane_id());
    let mut share = 0.0;
    for index in (lane..blocks).step_by(warp::SIZE as usize) {
        let (a, q) = (x.load(index), w.load(row * blocks + index));
        let mut products = 0;
        for j in 0..4 {
            products = simt::dp4a(q[1 + j] & LOW_NIBBLES, a[1 + j], products);
            products = simt::dp4a(q[1 + j] >> 4 & LOW_NIBBLES, a[5 + j], products);
        }
        let ([d_w, m], [d_a, s_a]) = (halves(q[0]), halves(a[0]));
        share += d_w * d_a * products as f32 + m * s_a;
    }
    let sum = warp::sum(share);
    if lane == 0 {
        y.store(row, sum);
    }
}

fn halves(word: u32) -> [f32; 2] {
    [word as u16, (word >> 16) as u16].map(|bits| f16_to_f32(f16::from_bits(bits)))
}
