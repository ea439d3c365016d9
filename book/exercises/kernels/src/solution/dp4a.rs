//! One mask turns four nibbles into four bytes.

use simt::{Global, GlobalMut, kernel, thread};

/// `Σ q·a` for each block: Q4_0's 16 bytes of `codes`, and 32 signed bytes of `x`. Launch a thread for each.
#[kernel]
pub fn dp4a(codes: Global<[u32; 4]>, x: Global<[u32; 8]>, sums: GlobalMut<i32>) {
    let index = thread::index_1d();
    let (q, a) = (codes.load(index), x.load(index));
    let mut sum = 0;
    for word in 0..4 {
        sum = simt::dp4a(q[word] & 0x0F0F_0F0F, a[word], sum);
        sum = simt::dp4a(q[word] >> 4 & 0x0F0F_0F0F, a[word + 4], sum);
    }
    sums.store(index, sum);
}
