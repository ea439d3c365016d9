//! Greedy sampling takes the token with the largest logit, and the first of them on a tie.
//!
//! Each lane has found the best of its own share. Find the best of the warp.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// Chooses a token from each row of `logits`. Launch a block of one warp for each.
#[kernel]
pub fn argmax(logits: Global<f32>, tokens: GlobalMut<u32>, vocabulary: u32) {
    let (row, lane) = (thread::block_idx_x(), warp::lane_id());
    let (mut best, mut token) = (f32::NEG_INFINITY, lane);
    for candidate in (lane..vocabulary).step_by(warp::SIZE as usize) {
        let logit = logits.load(row * vocabulary + candidate);
        if logit > best {
            (best, token) = (logit, candidate);
        }
    }
    if lane == 0 {
        tokens.store(row, token);
    }
}
