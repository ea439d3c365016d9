//! For so few choices, repeating a reduction is cheaper than sorting. It takes 40 shuffles and no shared
//! memory, and its results stay on the GPU, where the next kernel reads them.

use simt::approx::exp;
use simt::{Global, GlobalMut, kernel, thread, warp};

const CHOSEN: usize = 4;

/// From `scores[tokens, 32]`, writes `chosen[tokens, 4]` and `shares[tokens, 4]`. It is launched as a block of
/// one warp for each token.
#[kernel]
pub fn top_k(scores: Global<f32>, chosen: GlobalMut<u32>, shares: GlobalMut<f32>) {
    let (token, lane) = (thread::block_idx_x() as usize, warp::lane_id());
    let mut score = scores.load(thread::index_1d());
    let (mut experts, mut best) = ([0; CHOSEN], [0.0; CHOSEN]);
    for round in 0..CHOSEN {
        best[round] = warp::reduce::<32, f32>(score, f32::max);
        let offer = if score == best[round] { lane } else { warp::SIZE };
        experts[round] = warp::reduce::<32, u32>(offer, u32::min);
        if lane == experts[round] {
            score = f32::NEG_INFINITY;
        }
    }
    let weights = best.map(|score| exp(score - best[0]));
    let total: f32 = weights.iter().sum();
    if lane == 0 {
        chosen.store_vector(CHOSEN * token, experts);
        shares.store_vector(CHOSEN * token, weights.map(|weight| weight / total));
    }
}
