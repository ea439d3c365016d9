//! The benchmark's CSV.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::markdown;

const FILE: &str = "benches/results/h100.csv";

/// N and K of the four matrices that means are taken over.
pub const SHAPES: [[u32; 2]; 4] = [[4096, 4096], [14336, 4096], [4096, 14336], [28672, 8192]];

/// The columns that say what was measured.
#[derive(Deserialize)]
struct Key {
    gpu: String,
    suite: String,
    case: String,
    implementation: String,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Row {
    #[serde(rename = "median_us")]
    pub microseconds: f64,
    bytes: f64,
    flops: f64,
}

impl Row {
    pub fn gb_per_s(self) -> f64 {
        self.bytes / self.microseconds / 1e3
    }

    pub fn tflop_per_s(self) -> f64 {
        self.flops / self.microseconds / 1e6
    }

    pub fn speedup_over(self, other: Self) -> f64 {
        other.microseconds / self.microseconds
    }
}

pub struct Results {
    pub gpu: String,
    /// Each has its suite, case and implementation. They are in the order of the file.
    rows: Vec<([String; 3], Row)>,
}

impl Results {
    pub fn saved() -> Result<Self> {
        Self::read(FILE)
    }

    pub fn read(file: &'static str) -> Result<Self> {
        Self::parse(&markdown::read(Path::new(file))?).context(file)
    }

    fn parse(csv: &str) -> Result<Self> {
        let mut results = Self { gpu: String::new(), rows: Vec::new() };
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        let headings = reader.headers()?.clone();
        for record in reader.records() {
            let record = record?;
            let Key { gpu, suite, case, implementation } = record.deserialize(Some(&headings))?;
            results.gpu = gpu;
            results
                .rows
                .push(([suite, case, implementation], record.deserialize(Some(&headings))?));
        }
        Ok(results)
    }

    pub fn get(&self, suite: &str, case: &str, implementation: &str) -> Result<Row> {
        let key = [suite, case, implementation];
        let found = self.rows.iter().find(|(found, _)| *found == key);
        Ok(found.with_context(|| format!("there is no result for {key:?}"))?.1)
    }

    /// The case and the row of an `implementation` that has only one in its suite.
    pub fn only_case(&self, suite: &str, implementation: &str) -> Result<(&str, Row)> {
        let found = self.rows.iter().find(|(key, _)| key[0] == suite && key[2] == implementation);
        let ([_, case, _], row) =
            found.with_context(|| format!("there is no result for {implementation}"))?;
        Ok((case, *row))
    }

    /// Those of a `suite`, in the order in which they were measured.
    pub fn cases(&self, suite: &str) -> Vec<&str> {
        let of_suite = self.rows.iter().filter(|(key, _)| key[0] == suite);
        let mut cases = Vec::from_iter(of_suite.map(|([_, case, _], _)| case.as_str()));
        cases.dedup();
        cases
    }

    /// The rows of a `series` such as `q4_0 m=1`, for each of the [`SHAPES`].
    pub fn shapes(&self, suite: &str, series: &str, implementation: &str) -> Result<Vec<Row>> {
        let row =
            |[n, k]: [u32; 2]| self.get(suite, &format!("{series} n={n} k={k}"), implementation);
        SHAPES.into_iter().map(row).collect()
    }

    /// The geometric mean of the speed-ups, if both were measured.
    pub fn speedup(&self, suite: &str, series: &str, [ours, theirs]: [&str; 2]) -> Option<f64> {
        let [ours, theirs] = [ours, theirs].map(|name| self.shapes(suite, series, name).ok());
        Some(geometric_mean(ours?.into_iter().zip(theirs?).map(|(a, b)| a.speedup_over(b))))
    }

    /// That of a kernel that only reads.
    pub fn bandwidth(&self) -> Result<f64> {
        Ok(self.get("limit", "read", "qgemm")?.gb_per_s())
    }

    /// How much of the bandwidth `row` uses.
    pub fn share(&self, row: Row) -> Result<String> {
        Ok(format!("{:.0}%", 100.0 * row.gb_per_s() / self.bandwidth()?))
    }
}

pub fn geometric_mean(ratios: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = ratios.len() as f64;
    (ratios.map(f64::ln).sum::<f64>() / count).exp()
}

/// A column for each of the [`SHAPES`].
pub fn shape_headings() -> String {
    SHAPES.map(|[n, k]| format!("{n}×{k}")).join(" | ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADINGS: &str = "gpu,suite,case,implementation,median_us,bytes,flops";

    #[test]
    fn speedups_are_geometric_means() {
        let rows = SHAPES.iter().zip([1, 2, 2, 4]).map(|([n, k], time)| {
            format!("\ng,s,t n={n} k={k},a,1,0,0\ng,s,t n={n} k={k},b,{time},0,0")
        });
        let results = Results::parse(&(HEADINGS.to_owned() + &rows.collect::<String>())).unwrap();
        assert_eq!(results.speedup("s", "t", ["a", "b"]).map(|mean| mean as f32), Some(2.0));
        assert_eq!(results.speedup("s", "t", ["a", "c"]), None);
        assert!(Results::parse(&format!("{HEADINGS}\ng,s,t,a,fast,0,0")).is_err());
    }

    #[test]
    fn a_file_that_a_spreadsheet_has_saved_is_read() {
        let csv = format!("\u{feff}{HEADINGS}\r\n\"H100, PCIe\",limit,read,qgemm,2,6000,0\r\n");
        let results = Results::parse(&csv).unwrap();
        assert_eq!((&*results.gpu, results.bandwidth().unwrap()), ("H100, PCIe", 3.0));
    }
}
