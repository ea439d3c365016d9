//! The pictures of a profile's page, as SVG.

use std::collections::BTreeMap;
use std::fmt;

use super::report::Example;
use super::roofline::{BYTES_PER_SECOND, Roofline};

const LINE_BYTES: u64 = 128;
/// The pixels of a byte, of a row, and of the labels on the left and at the top.
const BYTE: u64 = 6;
const ROW: u64 = 16;
const LEFT: u64 = 70;
const TOP: u64 = 18;

/// Which lane touches what. A row is 128 bytes: four sectors of global memory, or the 32 banks.
pub struct Access<'a> {
    pub example: &'a Example,
    pub is_shared: bool,
}

impl fmt::Display for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = BTreeMap::<u64, BTreeMap<u64, Vec<usize>>>::new();
        for (lane, offset) in self.example.offsets.iter().enumerate() {
            let Some(offset) = offset else { continue };
            let row = rows.entry(offset / LINE_BYTES).or_default();
            row.entry(offset % LINE_BYTES).or_default().push(lane);
        }
        let (unit, name) = if self.is_shared { (4, "bank") } else { (32, "sector") };
        let (width, height) = (LEFT + LINE_BYTES * BYTE + 1, TOP + ROW * rows.len() as u64 + 1);
        write!(f, r#"<svg viewBox="0 0 {width} {height}" width="{width}" role="img">"#)?;
        write!(f, r#"<text x="{}" y="12" class="end">{name}</text>"#, LEFT - 6)?;
        for start in (0..LINE_BYTES).step_by(unit as usize) {
            write!(
                f,
                r#"<text x="{}" y="12">{}</text>"#,
                LEFT + (start + unit / 2) * BYTE,
                start / unit
            )?;
        }
        for (y, (line, places)) in (TOP..).step_by(ROW as usize).zip(&rows) {
            let cell = |start: u64, bytes: u64| {
                format!(
                    r#"x="{}" y="{y}" width="{}" height="{ROW}""#,
                    LEFT + start * BYTE,
                    bytes * BYTE
                )
            };
            write!(
                f,
                r#"<text x="{}" y="{}" class="end">+{}</text>"#,
                LEFT - 6,
                y + 12,
                line * LINE_BYTES
            )?;
            for start in (0..LINE_BYTES).step_by(unit as usize) {
                let class =
                    if places.range(start..start + unit).count() > 0 { "moved" } else { "free" };
                write!(f, r#"<rect {} class="{class}"/>"#, cell(start, unit))?;
            }
            for (&start, lanes) in places {
                let bytes = u64::from(self.example.width);
                let (middle, more) = (
                    LEFT + start * BYTE + bytes * BYTE / 2,
                    if lanes.len() > 1 { "+" } else { "" },
                );
                write!(
                    f,
                    r#"<g><title>lanes {lanes:?}</title><rect {} class="wanted"/>"#,
                    cell(start, bytes)
                )?;
                write!(f, r#"<text x="{middle}" y="{}">{}{more}</text></g>"#, y + 12, lanes[0])?;
            }
        }
        write!(f, "</svg>")
    }
}

/// The roof of an H100, and under it the best that the counts allow. Both axes are logarithmic.
pub struct Roof<'a>(pub &'a Roofline);

impl fmt::Display for Roof<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let roofline = self.0;
        let Some((operations, intensity)) = roofline.operations.zip(roofline.intensity) else {
            return Ok(());
        };
        let x = |intensity: f64| 60.0 + 100.0 * (intensity.log10() + 1.0).clamp(0.0, 5.0);
        let y = |top_per_s: f64| 230.0 - 50.0 * (top_per_s.log10() + 1.0).clamp(0.0, 4.0);
        write!(f, r#"<svg viewBox="0 0 600 270" width="600" role="img">"#)?;
        for power in [0.1, 1.0, 10.0, 100.0, 1000.0, 10000.0] {
            write!(
                f,
                r#"<path d="M{:.0} 30V230" class="free"/><text x="{0:.0}" y="244">{power}</text>"#,
                x(power)
            )?;
        }
        for power in [0.1, 1.0, 10.0, 100.0, 1000.0] {
            write!(
                f,
                r#"<path d="M60 {:.0}H560" class="free"/><text x="54" y="{0:.0}" dy="4" class="end">{power}</text>"#,
                y(power)
            )?;
        }
        write!(
            f,
            r#"<text x="310" y="262">operations for each byte</text><text x="40" y="16">TOP/s</text>"#
        )?;
        let (start, ridge, peak) =
            (y(0.1 * BYTES_PER_SECOND / 1e12), x(roofline.ridge()), y(roofline.peak_top_per_s));
        write!(f, r#"<path d="M60 {start:.0}L{ridge:.0} {peak:.0}H560" class="roof"/>"#)?;
        let (limit, nanoseconds) = roofline.longest();
        let best = operations as f64 / nanoseconds / 1e3;
        let (x, y) = (x(intensity), y(best));
        write!(f, r#"<circle cx="{x:.0}" cy="{y:.0}" r="6" class="wanted"/>"#)?;
        write!(
            f,
            r#"<text x="{x:.0}" y="{y:.0}" dx="10" dy="16" class="start">at best {best:.1}, bound by {limit}</text></svg>"#
        )
    }
}
