//! Reading words from an address that may lie in the middle of one, as ggml's odd block sizes demand.
//!
//! No byte outside the field may be touched, since the allocation can end with it. But wherever `N` words
//! start, `N − 1` aligned ones fit inside them. That leaves four bytes, some at the end and the others at
//! the start, which are loaded on their own and make the *seam*:
//!
//! ```text
//! the field     [a b][word 0][word 1][word 2][c d]
//! the seam      [c d a b]
//! ```
//!
//! Each word of the result then lies across two neighbours of the ring `seam, word 0, word 1, word 2, seam`.

use core::array::from_fn;

use simt::{Global, byte_perm};

/// The `N` words at `field`, which is aligned to `alignment` bytes: 1 or 2.
#[track_caller]
pub fn load_words<const N: usize>(field: Global<u8>, alignment: u32) -> [u32; N] {
    const { assert!(N.is_power_of_two(), "wrapping round the field must be a mask") };
    let size = 4 * N as u32;
    let leading_bytes = (field.address() as u32).wrapping_neg() & (4 - alignment);

    let mut seam = 0;
    for byte in (0..4).step_by(alignment as usize) {
        let place = field.offset((leading_bytes + size - 4 + byte) % size);
        let bits: u32 = match alignment {
            1 => place.load(0_u32).into(),
            _ => place.cast::<u16>().load(0_u32).into(),
        };
        seam |= bits << (8 * byte);
    }

    let aligned = field.offset(leading_bytes).cast::<u32>();
    let ring: [u32; N] = from_fn(|i| if i < N - 1 { aligned.load(i) } else { seam });
    let across_two_words = 0x7654 - 0x1111 * leading_bytes;
    from_fn(|i| byte_perm(ring[(i + N - 1) % N], ring[i], across_two_words))
}
