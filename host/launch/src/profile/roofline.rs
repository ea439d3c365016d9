//! The least time that an H100 SXM could take over what was counted, by its data sheet.

use super::report::Launch;

pub const BYTES_PER_SECOND: f64 = 3.35e12;
/// The cycles of its 132 multiprocessors together. Each has an L1 that does a wavefront in a cycle.
const CYCLES_PER_SECOND: f64 = 132.0 * 1.98e9;
/// Of the units in [`MultiplyAdds::by_unit`](super::report::MultiplyAdds::by_unit).
const OPERATIONS_PER_SECOND: [f64; 4] = [67e12, 134e12, 134e12, 989e12];

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Roofline {
    /// What the formula needs, however the kernel goes about it.
    pub operations: Option<u64>,
    /// For each byte of the footprint.
    pub intensity: Option<f64>,
    /// The rate of the unit that does most of the multiply-adds.
    pub peak_top_per_s: f64,
    pub memory_ns: f64,
    pub l1_ns: f64,
    pub arithmetic_ns: f64,
    /// Which of those three is the longest.
    pub limit: &'static str,
}

impl Roofline {
    pub fn new(launches: &[Launch], operations: Option<u64>) -> Self {
        let sum = |count: &dyn Fn(&Launch) -> u64| launches.iter().map(count).sum::<u64>() as f64;
        let bytes = sum(&|launch| launch.footprint_bytes);
        let wavefronts = sum(&|launch| launch.global.wavefronts + launch.shared.wavefronts);
        let done =
            [0, 1, 2, 3].map(|unit| 2.0 * sum(&|launch| launch.multiply_adds.by_unit()[unit].1));
        let busiest =
            (1..4).fold(0, |best, unit| if done[unit] > done[best] { unit } else { best });
        let peak = OPERATIONS_PER_SECOND[busiest];
        // Plain Rust arithmetic isn't counted, but the formula's own must be done somewhere.
        let arithmetic = (done.iter().zip(OPERATIONS_PER_SECOND))
            .fold(operations.unwrap_or(0) as f64 / peak, |most, (done, rate)| {
                most.max(done / rate)
            });

        let mut roofline = Self {
            operations,
            intensity: operations.map(|operations| operations as f64 / bytes),
            peak_top_per_s: peak / 1e12,
            memory_ns: 1e9 * bytes / BYTES_PER_SECOND,
            l1_ns: 1e9 * wavefronts / CYCLES_PER_SECOND,
            arithmetic_ns: 1e9 * arithmetic,
            limit: "",
        };
        roofline.limit = roofline.longest().0;
        roofline
    }

    /// The nanoseconds of each resource, with its name.
    pub fn times(&self) -> [(&'static str, f64); 3] {
        [("memory", self.memory_ns), ("L1", self.l1_ns), ("arithmetic", self.arithmetic_ns)]
    }

    pub fn longest(&self) -> (&'static str, f64) {
        self.times().into_iter().fold(("", 0.0), |a, b| if b.1 > a.1 { b } else { a })
    }

    /// The intensity from which on arithmetic takes longer than memory.
    pub fn ridge(&self) -> f64 {
        1e12 * self.peak_top_per_s / BYTES_PER_SECOND
    }
}
