//! The `ladder` suite.

use anyhow::Result;

use super::results::{Results, shape_headings};
use super::{bar, ratio, table, time};

const SUITE: &str = "ladder";

pub fn f32(results: &Results) -> Result<String> {
    let get = |name| results.get(SUITE, "f32 m=4096 n=4096 k=4096", name);
    let rungs = [
        ("naive", "`sgemm-naive`"),
        ("coalesced", "`sgemm-coalesced`"),
        ("tiled", "`sgemm-tiled`"),
        ("strips", "`sgemm-strips`"),
        ("registers", "`sgemm-registers`"),
        ("qgemm", "`sgemm-pipelined`"),
        ("cublas-f32", "cuBLAS"),
    ];
    let rows = rungs.into_iter().map(|(implementation, name)| {
        let row = get(implementation)?;
        let share = row.speedup_over(get("cublas-f32")?);
        let (time, rate) = (time(row.microseconds / 1e3), format!("{:.1}", row.tflop_per_s()));
        Ok(vec![name.into(), time, rate, ratio(Some(share)), bar(share)])
    });
    table("f32, 4096³ | Milliseconds | TFLOP/s | Of cuBLAS | Speed", rows)
}

pub fn four_bit(results: &Results) -> Result<String> {
    const SERIES: &str = "w4g128 m=1";
    let speedup = |step: &str| results.speedup(SUITE, SERIES, [step, "step2"]).unwrap_or(f64::NAN);
    let rows = (1..=7).map(|step| {
        let step = format!("step{step}");
        let rows = results.shapes(SUITE, SERIES, &step)?;
        let mut cells = vec![format!("`{step}`")];
        cells.extend(rows.iter().map(|row| time(row.microseconds)));
        let (over_step2, bar) = (speedup(&step), bar(speedup(&step) / speedup("step7")));
        cells.extend([results.share(rows[3])?, format!("{over_step2:.1}×"), bar]);
        Ok(cells)
    });
    table(&format!("µs | {} | Of read bandwidth | Over step 2 | Speed", shape_headings()), rows)
}
