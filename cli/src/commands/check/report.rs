//! What `qgemm check` found.

use std::fmt;

use serde::Serialize;

use crate::measure::{Score, Speed};
use crate::table::Align::{Left, Right};
use crate::table::Table;
use crate::text::{counted, short_name};

#[derive(Serialize)]
pub struct Report<'a> {
    pub device: String,
    pub results: Vec<Checked<'a>>,
    pub skipped: Vec<Skipped<'a>>,
    /// How many tensors have fewer than two dimensions, as biases and the weights of norms do.
    pub vectors: usize,
    pub passed: bool,
}

/// One matrix at one batch size.
#[derive(Serialize)]
pub struct Checked<'a> {
    pub tensor: &'a str,
    pub r#type: &'static str,
    pub shape: Vec<usize>,
    pub batch: usize,
    pub kernel: Option<&'static str>,
    #[serde(flatten)]
    pub score: Score,
    pub speed: Option<Speed>,
}

/// A tensor of two dimensions or more that can't be checked.
#[derive(Serialize)]
pub struct Skipped<'a> {
    pub tensor: &'a str,
    pub reason: String,
    /// Whether a model would multiply with it, so that the file can't pass without it.
    pub holds_weights: bool,
}

impl Report<'_> {
    fn results_table(&self) -> Table<10> {
        let mut table = Table::new([
            ("tensor", Left),
            ("type", Left),
            ("shape", Left),
            ("batch", Right),
            ("kernel", Left),
            ("NMSE", Right),
            ("max error", Right),
            ("µs", Right),
            ("GB/s", Right),
            ("result", Left),
        ]);
        for Checked { tensor, r#type, shape, batch, kernel, score, speed } in &self.results {
            let [microseconds, gb_per_s, _] = Speed::cells(*speed);
            table.push([
                &short_name(tensor),
                r#type,
                &format!("{shape:?}"),
                batch,
                &kernel.unwrap_or_default(),
                &format!("{:.1e}", score.nmse),
                &format!("{:.1e}", score.relative_max_error),
                &microseconds,
                &gb_per_s,
                &score.verdict(),
            ]);
        }
        table
    }

    fn skipped_table(&self) -> Table<2> {
        let mut table = Table::new([("skipped", Left), ("because", Left)]);
        for Skipped { tensor, reason, .. } in &self.skipped {
            table.push([&short_name(tensor), reason]);
        }
        table
    }

    /// The largest of one measure of error; NaN if any is.
    fn worst(&self, error: fn(&Score) -> f64) -> f64 {
        // `abs` clears the sign of a NaN, which then sorts above every number.
        let errors = self.results.iter().map(|row| error(&row.score).abs());
        errors.max_by(f64::total_cmp).unwrap_or_default()
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.results.is_empty() {
            writeln!(f, "{}", self.results_table())?;
            let nmse = self.worst(|score| score.nmse);
            let max_error = self.worst(|score| score.relative_max_error);
            let limit = self.worst(|score| score.nmse_limit);
            writeln!(f, "worst NMSE: {nmse:.1e} (limit {limit:e})")?;
            writeln!(f, "worst max error: {max_error:.1e} of its row's norm\n")?;
        }
        if !self.skipped.is_empty() {
            writeln!(f, "{}", self.skipped_table())?;
        }
        let passed = self.results.iter().filter(|row| row.score.passed).count();
        let (failed, skipped) = (self.results.len() - passed, self.skipped.len());
        let vectors = counted(self.vectors, "vector", "vectors");
        writeln!(f, "{passed} passed, {failed} failed, {skipped} skipped; {vectors} left out")
    }
}
