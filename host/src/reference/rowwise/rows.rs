//! Rows that indices name. Tables are large, so they stay as bytes, and only those rows are touched.

use std::ops::Range;

use super::{Array, Coordinates};
use crate::reference::quant::decoder;
use crate::tensor::Strided;
use crate::{Result, host_buffer};

/// An array of `shape` whose rows come from `table`, given its `bytes`. Those it lacks are NaN, or
/// zeros if the index is negative and the indices `have_padding`.
pub fn get_rows(
    table: &Strided,
    bytes: &[u8],
    indices: &Array<i64>,
    have_padding: bool,
    shape: [usize; 4],
) -> Result<Array> {
    let decode = decoder(table.dtype)?;
    let mut y = Array { shape, values: host_buffer(shape.iter().product())? };
    y.update_rows(|at, row| match place(table, indices, at) {
        Some(place) => decode(&bytes[place], row),
        None if have_padding && indices.row(at)[0] < 0 => {}
        None => row.fill(f32::NAN),
    });
    Ok(y)
}

/// Puts `rows`, which have this `shape` and the table's type, among the `bytes` of `table`.
pub fn set_rows(
    table: &Strided,
    bytes: &mut [u8],
    indices: &Array<i64>,
    shape: [usize; 4],
    rows: &[u8],
) {
    for (number, row) in rows.chunks(table.row_bytes()).enumerate() {
        if let Some(place) = place(table, indices, <Array>::coordinates(shape, number)) {
            bytes[place].copy_from_slice(row);
        }
    }
}

/// The bytes of the row that the index `at` these coordinates names, if the table has it.
fn place(table: &Strided, indices: &Array<i64>, at: Coordinates) -> Option<Range<usize>> {
    let row = usize::try_from(indices.row(at)[0]).ok().filter(|&row| row < table.shape[2])?;
    let at = [at[0], at[1], row];
    let start = (0..3).map(|d| at[d] % table.shape[d] * table.strides[d]).sum();
    Some(start..start + table.row_bytes())
}
