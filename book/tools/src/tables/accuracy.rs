//! The `accuracy` suite, which has a CSV of its own.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::table;

const IMPLEMENTATIONS: [&str; 2] = ["qgemm", "llama.cpp"];

#[derive(Deserialize)]
pub struct Row {
    model: String,
    case: String,
    implementation: String,
    positions: f64,
    same_likeliest: f64,
    mean_kl: f64,
}

pub fn parse(csv: &str) -> Result<Vec<Row>> {
    Ok(csv::Reader::from_reader(csv.as_bytes()).deserialize().collect::<Result<_, _>>()?)
}

pub fn agreement(rows: &[Row]) -> Result<String> {
    compared("Same likeliest token", rows, |row| {
        format!("{:.1}%", 100.0 * row.same_likeliest / row.positions)
    })
}

pub fn divergence(rows: &[Row]) -> Result<String> {
    compared("Mean KL divergence, in nats", rows, |row| format!("{:.1e}", row.mean_kl))
}

/// A line for each model and way of reading, with each implementation's `figure`.
fn compared(title: &str, rows: &[Row], figure: fn(&Row) -> String) -> Result<String> {
    let lines = rows.chunk_by(|a, b| (&a.model, &a.case) == (&b.model, &b.case)).map(|rows| {
        let Row { model, case, .. } = &rows[0];
        let way = if case == "decode" { "token by token" } else { "as a prompt" };
        let figures = IMPLEMENTATIONS.map(|name| {
            let row = rows.iter().find(|row| row.implementation == name);
            row.map(figure).with_context(|| format!("{model} has no result for {name}"))
        });
        [Ok(format!("{model}, {way}"))].into_iter().chain(figures).collect()
    });
    table(&format!("{title} | {}", IMPLEMENTATIONS.join(" | ")), lines)
}
