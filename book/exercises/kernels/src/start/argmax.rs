//! Find where each row has its largest value, reading the row once. If several are equal, the first counts.
//! This is how a model picks its likeliest next token.

use simt::{Global, GlobalMut, kernel, thread, warp};

/// `places[row]` is the column of that row's largest value. It is launched as a block of one warp for each row.
#[kernel]
pub fn argmax(x: Global<f32>, places: GlobalMut<u32>, columns: u32) {
    // Your kernel goes here.
}
