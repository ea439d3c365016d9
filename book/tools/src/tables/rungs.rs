//! The `rungs` suite.

use anyhow::Result;

use super::results::Results;
use super::{bar, ratio, table, time};

/// The name of each table, the rung that comes before its first, and its own.
const TABLES: [(&str, Option<&str>, &[&str]); 9] = [
    ("scale", None, &["scale-chunks", "scale-coalesced", "scale-wide"]),
    ("transpose", None, &["transpose-direct", "transpose-staged", "transpose-padded"]),
    ("sum", None, &["sum-serial", "sum-tree", "sum-shuffle"]),
    ("softmax", None, &["softmax-passes", "softmax-online", "softmax-registers"]),
    ("mma", None, &["hgemm-fragments", "hgemm-mma", "hgemm-pipelined"]),
    (
        "hopper",
        Some("hgemm-pipelined"),
        &["hgemm-wgmma", "hgemm-tma", "hgemm-producer", "hgemm-persistent", "hgemm-cluster"],
    ),
    ("attention", None, &["attention-passes", "attention-online"]),
    (
        "flash",
        Some("attention-online"),
        &["attention-tiled", "attention-mma", "attention-overlapped"],
    ),
    ("experts", None, &["experts-gather", "experts-grouped"]),
];

/// The table with this `name`, if there is one.
pub fn named(name: &str, results: &Results) -> Option<Result<String>> {
    let &(_, before, rungs) = TABLES.iter().find(|table| table.0 == name)?;
    Some(ladder(results, before, rungs))
}

fn ladder(results: &Results, before: Option<&str>, rungs: &[&str]) -> Result<String> {
    let get = |rung: &str| results.only_case("rungs", rung);
    let all = rungs.iter().map(|rung| Ok(get(rung)?.1)).collect::<Result<Vec<_>>>()?;
    let fastest = all.iter().map(|row| row.microseconds).fold(f64::INFINITY, f64::min);
    let mut before = before.map(get).transpose()?.map(|(_, row)| row);
    let multiplies = all[0].tflop_per_s() > 0.0;
    let rows = rungs.iter().zip(&all).map(|(rung, &row)| {
        let rate = time(if multiplies { row.tflop_per_s() } else { row.gb_per_s() });
        let gain = ratio(before.replace(row).map(|before| row.speedup_over(before)));
        Ok(vec![
            format!("`{rung}`"),
            time(row.microseconds),
            rate,
            gain,
            bar(fastest / row.microseconds),
        ])
    });
    let (case, unit) = (get(rungs[0])?.0, if multiplies { "TFLOP/s" } else { "GB/s" });
    table(&format!("{case} | Microseconds | {unit} | Over the rung before | Speed"), rows)
}
