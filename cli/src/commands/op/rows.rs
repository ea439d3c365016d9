//! Operators that take indices.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use qgemm::{DType, Tensor};

use super::array::Array;
use super::session::{Allowed, Files, Session};
use crate::memory::reserved;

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
    pub fn read(
        &self,
        session: &mut Session,
        x: &Array,
        tokens: usize,
        allowed: &Allowed,
    ) -> Result<Array> {
        if let Some(path) = &self.positions {
            return session.integers(path, allowed);
        }
        let name = format!("{tokens} positions from {} on", self.start);
        let mut counted = Array::zeros(x.tensor.device(), DType::I32, &[tokens], &name)?;
        // An empty array can claim any number of tokens, and none of them is read.
        if !x.shape.contains(&0) {
            let mut values = reserved(tokens)?;
            for position in (i128::from(self.start)..).take(tokens) {
                values.push(allowed.check(position).with_context(|| name.clone())?);
            }
            counted.tensor.write(&values)?;
        }
        Ok(counted)
    }
}

/// `indices` broadcast to `shape`, and folded as `rows` is before its last `inner` dimensions.
pub fn for_each_row(
    indices: Array,
    shape: &[usize],
    rows: &Tensor,
    inner: usize,
) -> Result<Tensor> {
    let outer = &rows.shape()[..rows.shape().len() - inner];
    Ok(indices.expanded(shape)?.tensor.reshape(outer)?)
}

/// The shape of `table[..., indices, :]`, where a stack of tables has one for each row of `indices`.
fn gathered_shape(table: &Array, indices: &Array) -> Result<Vec<usize>> {
    let stack = [table.leading(2), &[1]].concat();
    let rows = indices.broadcast_with(&stack, &format!("the tables in {}", table.name))?;
    Ok([rows, vec![table.extent(0)]].concat())
}

/// `table` as the library wants it, to look up the rows of a result of `shape`.
fn tables_for(table: Array, shape: &[usize]) -> Result<Tensor> {
    let (batches, row) = shape.split_at(shape.len() - 2);
    let shape = [batches, &[table.extent(1), row[1]]].concat();
    table.repeating_over(&shape, 2)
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
        let allowed = Allowed::Rows(table.extent(1));
        let positions = self.positions.read(session, &x, x.extent(1), &allowed)?;
        let rows = format!("the rows from {}", table.name);
        let shape = x.broadcast_with(&gathered_shape(&table, &positions)?, &rows)?;
        // One token needs no dimension of its own.
        let is_vector = x.shape.len() == 1 && shape.len() == 2 && shape[0] == 1;
        let saved_shape = &shape[usize::from(is_vector)..];

        let (x, table) = (x.expanded(&shape)?.tensor, tables_for(table, &shape)?);
        let positions = for_each_row(positions, &shape[..shape.len() - 1], &x, 1)?;
        let mut y =
            session.output(&self.files.output, x.dtype(), saved_shape)?.reshape(x.shape())?;
        session.compute(|device| Ok(device.add_positions(&x, &table, &positions, &mut y)?))
    }
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    files: Files,

    /// Integers; the result has a row for each
    #[arg(value_name = "INDICES.npy")]
    indices: PathBuf,
}

impl Get {
    pub fn run(&self, session: &mut Session) -> Result<()> {
        let table = session.input(&self.files.x)?;
        let indices = session.integers(&self.indices, &Allowed::Rows(table.extent(1)))?;
        let shape = gathered_shape(&table, &indices)?;
        let mut y = session.output(&self.files.output, table.tensor.dtype(), &shape)?;
        let indices = for_each_row(indices, &shape[..shape.len() - 1], &y, 1)?;
        let table = tables_for(table, &shape)?;
        session.compute(|device| Ok(device.get_rows(&table, &indices, &mut y)?))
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
        let indices = session.integers(&self.indices, &Allowed::Rows(table.extent(1)))?;
        require_distinct(&indices)?;
        let places = [table.leading(2), &[indices.extent(0)]].concat();
        let what = format!("the rows to set in {}", table.name);
        let shape = [&places[..], &[table.extent(0)]].concat();
        let new_rows = new_rows.broadcast_to(&shape, &what)?.tensor;
        let indices = for_each_row(indices.broadcast_to(&places, &what)?, &places, &new_rows, 1)?;
        session.compute_like(&table, &self.files.output, |device, y| {
            device.copy(&table.tensor, y)?;
            device.set_rows(&new_rows, &indices, y)
        })
    }
}

/// Fails if a row of `indices` has a number twice.
fn require_distinct(indices: &Array) -> Result<()> {
    for batch in indices.tensor.to_vec::<i32>()?.chunks_mut(indices.extent(0).max(1)) {
        batch.sort_unstable();
        if let Some(pair) = batch.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!("{} names row {} twice", indices.name, pair[0]);
        }
    }
    Ok(())
}
