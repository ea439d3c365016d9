//! Operators that take indices.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use qgemm::Tensor;

use super::session::{Allowed, Array, Files, Session, folded};

/// Each token's position: from a file, or counted.
#[derive(clap::Args)]
pub struct Positions {
    /// An integer for each token [default: counting up from --start]
    #[arg(value_name = "POSITIONS.npy")]
    positions: Option<PathBuf>,

    /// The position of the first token
    #[arg(long, default_value_t = 0, conflicts_with = "positions", allow_negative_numbers = true)]
    start: i32,
}

impl Positions {
    pub fn upload(
        &self,
        session: &mut Session,
        x: &Array,
        tokens: usize,
        allowed: &Allowed,
    ) -> Result<Tensor> {
        let device = x.tensor.device();
        if let Some(path) = &self.positions {
            let positions = session.integers(path, allowed)?;
            return Ok(device.upload(&positions.values, &folded(&positions.shape))?);
        }
        // An empty array can claim any number of tokens, and none of them is read.
        if x.shape.contains(&0) {
            return Ok(device.zeros(qgemm::DType::I32, &[tokens])?);
        }
        let counted =
            (i128::from(self.start)..).take(tokens).map(|position| allowed.check(position));
        let context = || format!("{tokens} positions from {} on", self.start);
        Ok(device.upload(&counted.collect::<Result<Vec<_>>>().with_context(context)?, &[tokens])?)
    }
}

/// The extent of the dimension before the last.
fn rows(array: &Array) -> usize {
    array.shape.iter().nth_back(1).copied().unwrap_or(1)
}

#[derive(clap::Args)]
pub struct AddPositions {
    #[command(flatten)]
    files: Files,

    /// A row for each position
    #[arg(value_name = "TABLE.npy")]
    table: PathBuf,

    #[command(flatten)]
    positions: Positions,
}

impl AddPositions {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let (x, table) = (session.input(&self.files.x)?, session.input(&self.table)?);
        let positions =
            self.positions.upload(session, &x, rows(&x), &Allowed::Rows(rows(&table)))?;
        session.compute_like(&x, &self.files.output, |device, y| {
            device.add_positions(&x.tensor, &table.tensor, &positions, y)
        })
    }
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    files: Files,

    /// Integers, of up to three dimensions; the result has a row for each
    #[arg(value_name = "INDICES.npy")]
    indices: PathBuf,
}

impl Get {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let table = session.input(&self.files.x)?;
        let indices = session.integers(&self.indices, &Allowed::Rows(rows(&table)))?;
        let shape = [&indices.shape, &table.shape[table.shape.len() - 1..]].concat();
        let mut y = session.output(&self.files.output, table.tensor.dtype(), &shape)?;
        session.compute(|device| {
            device.get_rows(&table.tensor, &device.upload(&indices.values, &indices.shape)?, &mut y)
        })
    }
}

#[derive(clap::Args)]
pub struct Set {
    #[command(flatten)]
    files: Files,

    /// The new rows
    #[arg(value_name = "ROWS.npy")]
    rows: PathBuf,

    /// An integer for each of them, all different
    #[arg(value_name = "INDICES.npy")]
    indices: PathBuf,
}

impl Set {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let (table, new_rows) = (session.input(&self.files.x)?, session.input(&self.rows)?);
        let indices = session.integers(&self.indices, &Allowed::Rows(rows(&table)))?;
        for batch in indices.values.chunks(indices.shape[indices.shape.len() - 1].max(1)) {
            let mut seen = HashSet::new();
            if let Some(row) = batch.iter().find(|&row| !seen.insert(row)) {
                bail!("{} names row {row} twice", self.indices.display());
            }
        }
        session.compute_like(&table, &self.files.output, |device, y| {
            device.copy(&table.tensor, y)?;
            device.set_rows(&new_rows.tensor, &device.upload(&indices.values, &indices.shape)?, y)
        })
    }
}
