//! An H100's roofline, with results of the benchmark under it. Both axes are logarithmic.
//!
//! Each line of the block is a point: `label | suite | case | implementation`.

use anyhow::{Result, bail};

use super::{escape, svg};
use crate::tables::Results;

/// From the data sheet: trillions of bytes, and of operations, a second.
const BANDWIDTH: f64 = 3.35;
const ROOFS: [(&str, f64); 2] = [("f32 arithmetic", 67.0), ("tensor cores", 989.0)];

fn x(intensity: f64) -> f64 {
    60.0 + 127.0 * (intensity.log10() + 1.0)
}

fn y(rate: f64) -> f64 {
    280.0 - 62.0 * (rate.log10() + 1.0)
}

pub fn render(source: &str) -> Result<String> {
    let (results, mut shapes) = (Results::saved()?, String::new());
    let (left, right, bottom, top) = (x(0.1), x(1000.0), y(0.1), y(1000.0));
    for power in [0.1, 1.0, 10.0, 100.0, 1000.0] {
        let (x, y) = (x(power), y(power));
        shapes += &format!(
            r#"<path d="M{x:.0} {top:.0}V{bottom:.0}M{left:.0} {y:.0}H{right:.0}" class="grid"/>"#
        );
        shapes += &format!(r#"<text x="{x:.0}" y="{:.0}">{power}</text>"#, bottom + 16.0);
        shapes +=
            &format!(r#"<text x="{:.0}" y="{y:.0}" dy="4" class="end">{power}</text>"#, left - 6.0);
    }
    shapes += r#"<text x="320" y="316">operations for each byte</text>"#;
    shapes += r#"<text x="4" y="14" class="start">trillions of operations a second</text>"#;
    for (name, peak) in ROOFS {
        let (start, ridge, y) = (y(0.1 * BANDWIDTH), x(peak / BANDWIDTH), y(peak));
        shapes += &format!(
            r#"<path d="M{left:.0} {start:.0}L{ridge:.0} {y:.0}H{right:.0}" class="line a"/>"#
        );
        shapes += &format!(r#"<text x="{right:.0}" y="{y:.0}" dy="-6" class="end">{name}</text>"#);
    }
    for line in source.trim().lines() {
        let [label, suite, case, implementation] = Vec::from_iter(line.split(" | "))[..] else {
            bail!("the point {line:?} doesn't have four parts");
        };
        let row = results.get(suite, case, implementation)?;
        let (x, y) = (x(1e3 * row.tflop_per_s() / row.gb_per_s()), y(row.tflop_per_s()));
        let side =
            if x > 0.85 * right { r#"dx="2" class="end""# } else { r#"dx="2" class="start""# };
        shapes += &format!(r#"<circle cx="{x:.0}" cy="{y:.0}" r="5" class="cell b"/>"#);
        shapes +=
            &format!(r#"<text x="{x:.0}" y="{y:.0}" dy="19" {side}>{}</text>"#, escape(label));
    }
    Ok(format!("<figure>{}</figure>\n", svg([604, 322], "The roofline of an H100", &shapes)))
}
