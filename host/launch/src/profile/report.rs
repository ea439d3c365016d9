//! A profile, in the form that the table, the JSON and the page all show.

use std::borrow::Cow;

use simt::sim::{self, LineProfile, Operation, Profile, TracedRequest};
use simt::{Kernel, Tier};

use super::roofline::Roofline;
use super::{FindSource, html};
use crate::{Occupancy, Result};

/// What the [profiler](crate::profile()) found. It displays as a table for each launch.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Report {
    pub(super) kernel: String,
    pub(super) inputs: String,
    #[cfg_attr(feature = "serde", serde(serialize_with = "name_of"))]
    pub(super) tier: Tier,
    pub(super) launches: Vec<Launch>,
    pub(super) roofline: Roofline,
    pub(super) measured: Option<Measured>,
    /// Why there is no time, although there is a GPU.
    pub(super) not_measured_reason: Option<String>,
}

impl Report {
    /// A web page that needs no other file: the roofline, the annotated source, and pictures of accesses.
    pub fn page(&self) -> String {
        html::Page(self).to_string()
    }

    /// The name and the PTX of each launch's kernel.
    pub fn ptx(&self) -> Result<Vec<(&'static str, String)>> {
        let ptx = |launch: &Launch| Ok((launch.entry, launch.kernel.ptx(self.tier)?));
        self.launches.iter().map(ptx).collect()
    }

    /// How long a GPU takes over all the launches, with warm caches, if there is one that runs them.
    pub fn microseconds(&self) -> Option<f64> {
        self.measured.as_ref().map(|measured| measured.microseconds)
    }
}

#[cfg(feature = "serde")]
fn name_of<S: serde::Serializer>(tier: &Tier, to: S) -> std::result::Result<S::Ok, S::Error> {
    to.serialize_str(tier.name())
}

/// The time of one call on a real GPU.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Measured {
    pub device: String,
    pub microseconds: f64,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Launch {
    #[cfg_attr(feature = "serde", serde(skip))]
    pub kernel: Kernel<()>,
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
    pub occupancy: Option<Occupancy>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    #[cfg_attr(not(feature = "serde"), expect(dead_code, reason = "only JSON shows it"))]
    pub trace: Vec<Request>,
}

impl Launch {
    pub fn new(profile: &Profile, find_source: FindSource) -> Self {
        let sim::Arithmetic { f32, f16, dp4a, tensor, .. } = profile.arithmetic;
        Self {
            kernel: profile.kernel,
            entry: profile.kernel.name(),
            blocks: profile.config.grid.count(),
            threads: profile.config.block.count(),
            lines: profile.lines.iter().map(|line| Line::new(line, find_source)).collect(),
            global: profile.total(Operation::GLOBAL).into(),
            shared: profile.total(Operation::SHARED).into(),
            barriers: profile.total(&[Operation::Barrier]).requests,
            shuffles: profile.total(&[Operation::Shuffle]).requests,
            footprint_bytes: profile.footprint_bytes,
            multiply_adds: MultiplyAdds { f32, f16, dp4a, tensor },
            occupancy: None,
            trace: profile.trace.iter().map(|traced| Request::new(traced, find_source)).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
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

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Line {
    pub file: &'static str,
    pub line: u32,
    pub operation: &'static str,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub counts: Counts,
    pub example: Option<Example>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub is_shared: bool,
    /// The whole file, if it was found.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub source: Option<Cow<'static, str>>,
}

impl Line {
    fn new(line: &LineProfile, find_source: FindSource) -> Self {
        let (file, source) =
            find_source(line.file).map(|source| (source.name, source.text)).unzip();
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

/// One request of a trace.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(not(feature = "serde"), expect(dead_code, reason = "only JSON shows it"))]
pub struct Request {
    warp: u32,
    file: &'static str,
    line: u32,
    operation: &'static str,
    width: u32,
    addresses: [Option<u64>; 32],
    #[cfg_attr(feature = "serde", serde(flatten))]
    counts: Counts,
}

impl Request {
    fn new(traced: &TracedRequest, find_source: FindSource) -> Self {
        let TracedRequest { warp, location, operation, width, addresses, counts, .. } = *traced;
        let file = find_source(location.file()).map_or(location.file(), |source| source.name);
        let (line, operation) = (location.line(), operation.name());
        Self { warp, file, line, operation, width, addresses, counts: counts.into() }
    }
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Example {
    pub width: u32,
    pub offsets: [Option<u64>; 32],
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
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
