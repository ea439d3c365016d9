//! A model's tensors, and their totals by type.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use checkpoint::safetensors::Entry;
use qgemm::gguf::TensorView;
use serde::Serialize;

use crate::table::Align::{Left, Right};
use crate::table::Table;
use crate::text::{binary_size, short_name};

/// A tensor of either kind of file. Safetensors has types and ranks that a [`TensorView`] can't.
#[derive(Serialize)]
pub struct Listed<'a> {
    name: &'a str,
    r#type: String,
    shape: Vec<usize>,
    bytes: usize,
}

impl<'a> From<TensorView<'a>> for Listed<'a> {
    fn from(tensor: TensorView<'a>) -> Self {
        let (r#type, shape) = (tensor.dtype().to_string(), tensor.shape().into());
        Self { name: tensor.name(), r#type, shape, bytes: tensor.data().len() }
    }
}

impl<'a> From<&'a Entry> for Listed<'a> {
    fn from(entry: &'a Entry) -> Self {
        let (r#type, shape) = (entry.dtype.to_string(), entry.shape.to_vec());
        Self { name: &entry.name, r#type, shape, bytes: entry.bytes() }
    }
}

/// Displays as two tables.
#[derive(Serialize)]
pub struct Tensors<'a> {
    tensors: Vec<Listed<'a>>,
    /// The type with the most bytes comes first.
    types: Vec<TypeTotal>,
    total: Total,
}

#[derive(Serialize)]
struct TypeTotal {
    r#type: String,
    #[serde(flatten)]
    total: Total,
}

#[derive(Default, Serialize)]
struct Total {
    tensors: usize,
    values: u64,
    bytes: u64,
}

impl<'a> Tensors<'a> {
    pub fn of(tensors: impl Iterator<Item = impl Into<Listed<'a>>>) -> Self {
        let tensors: Vec<Listed<'_>> = tensors.map(Into::into).collect();
        let (mut by_type, mut total) = (BTreeMap::<_, Total>::new(), Total::default());
        for tensor in &tensors {
            by_type.entry(&tensor.r#type).or_default().add(tensor);
            total.add(tensor);
        }
        let of_type = |(name, total): (&String, _)| TypeTotal { r#type: name.clone(), total };
        let mut types: Vec<_> = by_type.into_iter().map(of_type).collect();
        types.sort_by_key(|of_type| Reverse(of_type.total.bytes));
        Self { tensors, types, total }
    }

    fn totals_table(&self) -> Table<6> {
        let mut table = Table::new([
            ("type", Left),
            ("tensors", Right),
            ("values", Right),
            ("bytes", Right),
            ("size", Right),
            ("bits/value", Right),
        ]);
        let by_type = self.types.iter().map(|of_type| (of_type.r#type.as_str(), &of_type.total));
        for (label, &Total { tensors, values, bytes }) in by_type.chain([("total", &self.total)]) {
            let bits = format!("{:.2}", 8.0 * bytes as f64 / values.max(1) as f64);
            table.push([&label, &tensors, &values, &bytes, &binary_size(bytes), &bits]);
        }
        table
    }
}

impl fmt::Display for Tensors<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table =
            Table::new([("tensor", Left), ("type", Left), ("shape", Left), ("bytes", Right)]);
        for Listed { name, r#type, shape, bytes } in &self.tensors {
            table.push([&short_name(name), r#type, &format!("{shape:?}"), bytes]);
        }
        write!(f, "{table}\n{}", self.totals_table())
    }
}

impl Total {
    fn add(&mut self, tensor: &Listed<'_>) {
        self.tensors += 1;
        self.values += tensor.shape.iter().product::<usize>() as u64;
        self.bytes += tensor.bytes as u64;
    }
}
