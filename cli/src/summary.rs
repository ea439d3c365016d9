//! How reports list the tensors of a GGUF file.

use qgemm::gguf::TensorView;
use serde::Serialize;

use crate::table::Align::{Left, Right};
use crate::table::Table;
use crate::text::short_name;

/// All of a tensor but its data.
#[derive(Serialize)]
pub struct TensorSummary<'a> {
    name: &'a str,
    r#type: &'static str,
    shape: Vec<usize>,
    pub bytes: usize,
}

impl<'a> TensorSummary<'a> {
    pub fn of(tensor: TensorView<'a>) -> Self {
        Self {
            name: tensor.name(),
            r#type: tensor.dtype().name(),
            shape: tensor.shape().to_vec(),
            bytes: tensor.data().len(),
        }
    }

    /// A row for each of `tensors`.
    pub fn table(tensors: &[Self]) -> Table<4> {
        let mut table =
            Table::new([("tensor", Left), ("type", Left), ("shape", Left), ("bytes", Right)]);
        for Self { name, r#type, shape, bytes } in tensors {
            table.push([&short_name(name), r#type, &format!("{shape:?}"), bytes]);
        }
        table
    }
}
