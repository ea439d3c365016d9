//! First the warp agrees on the logit, and then on the first token that has it.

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
    let is_best = best == warp::reduce::<32, f32>(best, f32::max);
    let token = warp::reduce::<32, u32>(if is_best { token } else { u32::MAX }, u32::min);
    if lane == 0 {
        tokens.store(row, token);
    }
}
