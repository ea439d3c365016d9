//! Timing a matmul as a model would meet it: one call after another, on weights that no cache holds.

use std::time::Duration;

use launch::median_time;
use qgemm::{Device, MatmulOptions, Result, Tensor, Weight};

use super::{download, poisoned_output};

/// How many copies of a weight a measurement goes round, and how many calls it makes.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// Enough that the L2 cache has forgotten each by the time it comes again.
    pub copies: usize,
    /// Whole rounds, enough that the cost of starting a graph vanishes among them.
    pub calls: usize,
}

impl Rotation {
    /// For a weight of `bytes` bytes that meets this many `tokens`.
    pub fn new(bytes: usize, tokens: usize) -> Self {
        const ROTATED_BYTES: usize = 400_000_000;
        const MOST_COPIES: usize = 8192;
        /// A few milliseconds of work on the fastest cards.
        const BYTES_PER_GRAPH: usize = 8_000_000_000;
        let copies = ROTATED_BYTES.div_ceil(bytes.max(1)).clamp(2, MOST_COPIES);
        let calls = BYTES_PER_GRAPH / bytes.max(1).saturating_mul(tokens.div_ceil(8).max(1));
        Self { copies, calls: calls.clamp(1, 512).next_multiple_of(copies) }
    }

    /// The median time of one call on a GPU, and what the last of the timed calls wrote.
    pub fn time_matmul(
        self,
        device: &Device,
        x: &Tensor,
        copies: &[Weight],
        options: &MatmulOptions,
    ) -> Result<(Duration, Vec<f32>)> {
        let mut y = poisoned_output(x, copies[0].rows())?;
        let graph = device.capture(|device| {
            copies
                .iter()
                .cycle()
                .take(self.calls)
                .try_for_each(|w| device.matmul_with(x, w, &mut y, options))
        })?;
        Ok((median_time(|| graph.time())? / self.calls as u32, download(&y)?))
    }
}
