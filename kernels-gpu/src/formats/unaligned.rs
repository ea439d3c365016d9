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

use simt::space::Space;
use simt::{View, byte_perm};

/// The `N` words at byte `offset` of a `block` that is aligned to `alignment` bytes: 1 or 2.
#[track_caller]
pub fn load_words<const N: usize>(
    block: View<u8, impl Space>,
    offset: u32,
    alignment: u32,
) -> [u32; N] {
    // An offset's lowest bits are constants. With the rest added last, a block's fields share this work.
    let leading_bytes =
        ((block.address() + offset as usize % 4) as u32).wrapping_neg() & (4 - alignment);
    let aligned = block.offset(leading_bytes).offset(offset);
    let last_word = 4 * (N as u32 - 1);

    let mut seam = 0;
    for byte in (0..4).step_by(alignment as usize) {
        let in_field = match (leading_bytes + byte).checked_sub(4) {
            Some(wrapped_round) => wrapped_round,
            None => leading_bytes + last_word + byte,
        };
        let place = block.offset(in_field).offset(offset);
        let bits: u32 = match alignment {
            1 => place.load(0_u32).into(),
            _ => place.cast::<u16>().load(0_u32).into(),
        };
        seam |= bits << (8 * byte);
    }

    let ring: [u32; N] = from_fn(|i| if i < N - 1 { aligned.cast().load(i) } else { seam });
    let across_two_words = 0x7654 - 0x1111 * leading_bytes;
    from_fn(|i| byte_perm(ring[(i + N - 1) % N], ring[i], across_two_words))
}
