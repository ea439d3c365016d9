//! A chart of the `sweep` suite: time against batch size, on logarithmic axes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use plotters::prelude::*;

use crate::report::Row;
use crate::sweep;

const SIZE: (u32, u32) = (860, 520);
const FONT: &str = "sans-serif";
/// Blue, vermilion and green that colour-blind readers can tell apart.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];
const GRID: RGBColor = RGBColor(225, 225, 225);

#[derive(Default)]
struct Sweep {
    title: String,
    /// For each implementation, its tokens and microseconds.
    curves: BTreeMap<String, Vec<(f64, f64)>>,
}

impl Sweep {
    fn parse(csv: &str) -> Result<Self> {
        let mut found = Self::default();
        for row in csv::Reader::from_reader(csv.as_bytes()).deserialize() {
            let Row { gpu, suite, case, implementation, median_us, .. } = row?;
            if suite != sweep::SUITE {
                continue;
            }
            let positive =
                |text: &str| text.parse().ok().filter(|&n: &f64| n.is_normal() && n > 0.0);
            let read = || {
                let (dtype, rest) = case.split_once(" m=")?;
                let (tokens, shape) = rest.split_once(' ')?;
                Some((
                    format!("{dtype} {shape} on {gpu}"),
                    (positive(tokens)?, positive(&median_us)?),
                ))
            };
            let (title, point) =
                read().with_context(|| format!("can't read the row of {case:?}"))?;
            found.title = title;
            found.curves.entry(implementation).or_default().push(point);
        }
        if found.curves.is_empty() {
            bail!("a chart needs results of the `{}` suite, and there are none", sweep::SUITE);
        }
        Ok(found)
    }

    /// The range of one coordinate, with a margin on both sides.
    fn range(&self, coordinate: fn(&(f64, f64)) -> f64) -> std::ops::Range<f64> {
        const MARGIN: f64 = 1.15;
        let values = || self.curves.values().flatten().map(coordinate);
        values().fold(f64::MAX, f64::min) / MARGIN..values().fold(0.0, f64::max) * MARGIN
    }
}

/// The sweep among the results in `csv`, as SVG.
pub fn draw(csv: &str) -> Result<String> {
    let mut svg = String::new();
    plot(&Sweep::parse(csv)?, &mut svg)?;
    Ok(svg)
}

fn plot(sweep: &Sweep, svg: &mut String) -> Result<()> {
    let canvas = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    canvas.fill(&WHITE)?;
    let axis = |coordinate| sweep.range(coordinate).log_scale().base(2.0);
    let mut chart = ChartBuilder::on(&canvas)
        .caption(&sweep.title, (FONT, 22))
        .margin(16)
        .x_label_area_size(50)
        .y_label_area_size(70)
        .build_cartesian_2d(axis(|point| point.0), axis(|point| point.1))?;
    let whole = |value: &f64| format!("{value:.0}");
    chart
        .configure_mesh()
        .x_desc("tokens (M)")
        .y_desc("microseconds a call (lower is better)")
        .x_labels(16)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .label_style((FONT, 18))
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .draw()?;

    for ((name, points), colour) in sweep.curves.iter().rev().zip(COLOURS.iter().cycle()) {
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points.iter().copied(), style).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 18))
        .background_style(WHITE)
        .border_style(GRID)
        .draw()?;
    Ok(canvas.present()?)
}
