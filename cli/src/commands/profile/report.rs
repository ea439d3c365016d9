//! A profile, in the form that the table, the JSON and the page all show.

use qgemm::simt::sim::{self, LineProfile, Operation, Profile};
use qgemm::workload::kernel_source;
use qgemm::{Occupancy, Tier};
use serde::Serialize;

use super::roofline::Roofline;
use crate::subject::Subject;

#[derive(Serialize)]
pub struct Report {
    pub kernel: &'static str,
    pub inputs: String,
    pub tier: &'static str,
    pub launches: Vec<Launch>,
    pub roofline: Roofline,
    pub measured: Option<Measured>,
}

impl Report {
    pub fn new(
        subject: &Subject,
        tier: Tier,
        launches: Vec<Launch>,
        measured: Option<Measured>,
    ) -> Self {
        Self {
            kernel: subject.name.as_str(),
            inputs: subject.describe(),
            tier: tier.name(),
            roofline: Roofline::new(&launches, subject.useful_operations()),
            launches,
            measured,
        }
    }
}

/// The time of one call on a real GPU.
#[derive(Serialize)]
pub struct Measured {
    pub device: String,
    pub microseconds: f64,
}

#[derive(Serialize)]
pub struct Launch {
    pub entry: &'static str,
    pub blocks: u64,
    pub threads: u64,
    pub lines: Vec<Line>,
    pub global: Counts,
    pub shared: Counts,
    pub barriers: u64,
    pub shuffles: u64,
    pub footprint_bytes: u64,
    pub multiply_adds: MultiplyAdds,
    pub occupancy: Option<Fit>,
}

impl Launch {
    pub fn new(profile: &Profile, occupancy: Option<Occupancy>) -> Self {
        let sim::Arithmetic { f32, f16, dp4a, tensor, .. } = profile.arithmetic;
        Self {
            entry: profile.kernel.name(),
            blocks: profile.config.grid.count(),
            threads: profile.config.block.count(),
            lines: profile.lines.iter().map(Line::new).collect(),
            global: profile.total(Operation::GLOBAL).into(),
            shared: profile.total(Operation::SHARED).into(),
            barriers: profile.total(&[Operation::Barrier]).requests,
            shuffles: profile.total(&[Operation::Shuffle]).requests,
            footprint_bytes: profile.footprint_bytes,
            multiply_adds: MultiplyAdds { f32, f16, dp4a, tensor },
            occupancy: occupancy.map(|Occupancy { registers, blocks, share, .. }| Fit {
                registers,
                blocks,
                share,
            }),
        }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct MultiplyAdds {
    pub f32: u64,
    pub f16: u64,
    pub dp4a: u64,
    pub tensor: u64,
}

impl MultiplyAdds {
    /// Each count, with the name of its unit.
    pub fn by_unit(self) -> [(&'static str, u64); 4] {
        [("f32", self.f32), ("f16", self.f16), ("dp4a", self.dp4a), ("tensor-core", self.tensor)]
    }
}

#[derive(Serialize)]
pub struct Fit {
    pub registers: u32,
    pub blocks: u32,
    pub share: f64,
}

#[derive(Serialize)]
pub struct Line {
    pub file: &'static str,
    pub line: u32,
    pub operation: &'static str,
    #[serde(flatten)]
    pub counts: Counts,
    pub example: Option<Example>,
    #[serde(skip)]
    pub is_shared: bool,
    /// The whole file, unless it is `simt`'s.
    #[serde(skip)]
    pub source: Option<&'static str>,
}

impl Line {
    fn new(line: &LineProfile) -> Self {
        let (file, source) = kernel_source(line.file).unzip();
        Self {
            file: file.unwrap_or(line.file),
            line: line.line,
            operation: line.operation.name(),
            counts: line.counts.into(),
            example: (line.example.as_ref())
                .map(|access| Example { width: access.width, offsets: access.offsets }),
            is_shared: Operation::SHARED.contains(&line.operation),
            source,
        }
    }
}

#[derive(Serialize)]
pub struct Example {
    pub width: u32,
    pub offsets: [Option<u64>; 32],
}

#[derive(Clone, Copy, Serialize)]
pub struct Counts {
    pub requests: u64,
    pub idle_lanes: u64,
    pub sectors: u64,
    pub sectors_needed: u64,
    pub wavefronts: u64,
    pub bank_conflicts: u64,
}

impl Counts {
    pub fn idle_percent(self) -> f64 {
        100.0 * self.idle_lanes as f64 / (32 * self.requests).max(1) as f64
    }

    pub fn is_wasteful(self) -> bool {
        self.sectors > self.sectors_needed || self.bank_conflicts > 0
    }
}

impl From<sim::Counts> for Counts {
    fn from(counts: sim::Counts) -> Self {
        let sim::Counts {
            requests,
            idle_lanes,
            sectors,
            sectors_needed,
            wavefronts,
            bank_conflicts,
            ..
        } = counts;
        Self { requests, idle_lanes, sectors, sectors_needed, wavefronts, bank_conflicts }
    }
}
