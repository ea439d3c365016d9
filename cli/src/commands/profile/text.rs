//! A profile in words and a table.

use std::fmt;

use super::report::{Counts, Fit, Launch, Line, Measured, Report};
use crate::table::Align::{Left, Right};
use crate::table::Table;
use crate::text::{binary_size, counted, listed};

/// Sentences, each with a label.
pub type Facts = Vec<(&'static str, String)>;

impl Report {
    pub fn title(&self) -> String {
        format!("{}: {}", self.kernel, self.inputs)
    }

    pub fn facts(&self) -> Facts {
        let roofline = &self.roofline;
        let mut facts = Facts::new();
        if let Some(intensity) = roofline.intensity {
            let ridge = roofline.ridge();
            let text =
                format!("{intensity:.1} operations a byte; an H100's ridge is at {ridge:.0}");
            facts.push(("roofline", text));
        }
        let times = roofline.times().map(|(resource, ns)| format!("{resource} {ns:.0} ns"));
        facts.push(("H100 at best", format!("{}: bound by {}", listed(&times), roofline.limit)));
        if let Some(Measured { device, microseconds }) = &self.measured {
            facts.push(("measured", format!("{microseconds:.1} µs with warm caches, on {device}")));
        }
        facts
    }
}

impl Launch {
    pub fn title(&self) -> String {
        let blocks = counted(self.blocks as usize, "block", "blocks");
        format!("{}, {blocks} of {} threads", self.entry, self.threads)
    }

    pub fn facts(&self) -> Facts {
        let Self { global, shared, barriers, shuffles, .. } = self;
        let Counts { sectors, sectors_needed, wavefronts, .. } = global;
        let footprint = binary_size(self.footprint_bytes);
        let mut facts = vec![(
            "global",
            format!(
                "{sectors} sectors for {sectors_needed} needed, {wavefronts} wavefronts, over {footprint}"
            ),
        )];
        if shared.requests > 0 {
            let Counts { wavefronts, bank_conflicts, .. } = shared;
            facts.push((
                "shared",
                format!("{wavefronts} wavefronts, {bank_conflicts} of them bank conflicts"),
            ));
        }
        let units = self.multiply_adds.by_unit().into_iter().filter(|&(_, count)| count > 0);
        let units: Vec<_> = units.map(|(unit, count)| format!("{count} {unit}")).collect();
        if !units.is_empty() {
            facts.push(("multiply-adds", listed(&units)));
        }
        facts.push(("warps meet", format!("at {barriers} barriers and {shuffles} shuffles")));
        if let Some(Fit { registers, blocks, share }) = &self.occupancy {
            let (blocks, percent) = (counted(*blocks as usize, "block", "blocks"), 100.0 * share);
            let text = format!(
                "{percent:.0}%: {registers} registers, room for {blocks} on a multiprocessor"
            );
            facts.push(("occupancy", text));
        }
        facts
    }
}

impl Line {
    pub const HEADINGS: [&str; 6] =
        ["requests", "sectors", "needed", "wavefronts", "conflicts", "idle"];

    /// Those that have no meaning for its operation are empty.
    pub fn cells(&self) -> [String; 6] {
        let counts = self.counts;
        let number_if = |shown: bool, n: u64| if shown { n.to_string() } else { String::new() };
        [
            counts.requests.to_string(),
            number_if(counts.sectors > 0, counts.sectors),
            number_if(counts.sectors > 0, counts.sectors_needed),
            number_if(counts.wavefronts > 0, counts.wavefronts),
            number_if(self.is_shared, counts.bank_conflicts),
            format!("{:.0}%", counts.idle_percent()),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let write_facts = |f: &mut fmt::Formatter<'_>, facts: Facts| {
            facts.iter().try_for_each(|(label, text)| writeln!(f, "{label:15}{text}"))
        };
        writeln!(f, "{}, as {}\n", self.title(), self.tier)?;
        for launch in &self.launches {
            let [a, b, c, d, e, g] = Line::HEADINGS.map(|heading| (heading, Right));
            let mut table = Table::new([("line", Left), ("operation", Left), a, b, c, d, e, g]);
            for line in &launch.lines {
                let (place, [a, b, c, d, e, g]) =
                    (format!("{}:{}", line.file, line.line), line.cells());
                table.push([&place, &line.operation, &a, &b, &c, &d, &e, &g]);
            }
            writeln!(f, "{}\n{table}", launch.title())?;
            write_facts(f, launch.facts())?;
            writeln!(f)?;
        }
        write_facts(f, self.facts())
    }
}
