//! The result is right, but takes 32 multiplications and even more shifts.
//!
//! Get it with eight calls of `simt::dp4a`.

use simt::{Global, GlobalMut, kernel, thread};

/// `Σ q·a` for each block: Q4_0's 16 bytes of `codes`, and 32 signed bytes of `x`. Launch a thread for each.
#[kernel]
pub fn dp4a(codes: Global<[u32; 4]>, x: Global<[u32; 8]>, sums: GlobalMut<i32>) {
    let index = thread::index_1d();
    let (q, a) = (codes.load(index), x.load(index));
    let mut sum = 0;
    for word in 0..4 {
        for shift in [0, 8, 16, 24] {
            let (low, high) = (q[word] >> shift & 0xF, q[word] >> (shift + 4) & 0xF);
            sum += low as i32 * i32::from((a[word] >> shift) as i8);
            sum += high as i32 * i32::from((a[word + 4] >> shift) as i8);
        }
    }
    sums.store(index, sum);
}
