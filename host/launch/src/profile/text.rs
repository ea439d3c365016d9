//! A profile in words and a table.

use std::fmt;

use bytesize::ByteSize;

use super::report::{Counts, Launch, Line, Measured, Report};
use crate::Occupancy;

/// Sentences, each with a label.
pub type Facts = Vec<(&'static str, String)>;

impl Report {
    pub(super) fn title(&self) -> String {
        let colon = if self.inputs.is_empty() { "" } else { ": " };
        format!("{}{colon}{}", self.kernel, self.inputs)
    }

    pub(super) fn facts(&self) -> Facts {
        let roofline = &self.roofline;
        let mut facts = Facts::new();
        if let Some(intensity) = roofline.intensity {
            let ridge = roofline.ridge();
            let text =
                format!("{intensity:.1} operations a byte; an H100's ridge is at {ridge:.0}");
            facts.push(("roofline", text));
        }
        let times = roofline.times().map(|(resource, ns)| format!("{resource} {ns:.0} ns"));
        facts.push(("H100 at best", format!("{}: bound by {}", times.join(", "), roofline.limit)));
        if let Some(Measured { device, microseconds }) = &self.measured {
            facts.push(("measured", format!("{microseconds:.1} µs with warm caches, on {device}")));
        }
        facts.extend(self.not_measured_reason.clone().map(|reason| ("not measured", reason)));
        facts
    }
}

impl Launch {
    pub fn title(&self) -> String {
        format!("{}, {} of {} threads", self.entry, blocks_in_words(self.blocks), self.threads)
    }

    pub fn facts(&self) -> Facts {
        let Self { global, shared, barriers, shuffles, .. } = self;
        let Counts { sectors, sectors_needed, wavefronts, .. } = global;
        let footprint = ByteSize(self.footprint_bytes).display().iec();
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
            facts.push(("multiply-adds", units.join(", ")));
        }
        facts.push(("convergence", format!("at {barriers} barriers and {shuffles} shuffles")));
        if let Some(Occupancy { registers, blocks, share }) = self.occupancy {
            let (blocks, percent) = (blocks_in_words(blocks.into()), 100.0 * share);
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
            writeln!(f, "{}", launch.title())?;
            write_table(f, &launch.lines)?;
            writeln!(f)?;
            write_facts(f, launch.facts())?;
            writeln!(f)?;
        }
        write_facts(f, self.facts())
    }
}

/// The place and the operation keep to the left, and the numbers to the right. A column of no numbers is left out.
fn write_table(f: &mut fmt::Formatter<'_>, lines: &[Line]) -> fmt::Result {
    let mut rows = vec![("line".to_owned(), "operation", Line::HEADINGS.map(String::from))];
    let row = |line: &Line| (format!("{}:{}", line.file, line.line), line.operation, line.cells());
    rows.extend(lines.iter().map(row));
    let place_width = rows.iter().map(|row| row.0.chars().count()).fold(0, usize::max);
    let operation_width = rows.iter().map(|row| row.1.len()).fold(0, usize::max);
    for (place, operation, cells) in &rows {
        write!(f, "{place:place_width$}  {operation:operation_width$}")?;
        for (column, cell) in cells.iter().enumerate() {
            if rows[1..].iter().any(|row| !row.2[column].is_empty()) {
                let width = rows.iter().map(|row| row.2[column].len()).fold(0, usize::max);
                write!(f, "  {cell:>width$}")?;
            }
        }
        writeln!(f)?;
    }
    Ok(())
}

fn blocks_in_words(count: u64) -> String {
    format!("{count} block{}", if count == 1 { "" } else { "s" })
}
