//! `qgemm inspect`: what a GGUF file holds.

mod metadata;

use std::cmp::Reverse;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use qgemm::DType;
use qgemm::gguf::{Gguf, TensorView};
use serde::Serialize;

use self::metadata::Metadata;
use crate::console::Console;
use crate::summary::TensorSummary;
use crate::table::Align::{Left, Right};
use crate::table::Table;
use crate::text::{binary_size, printable};

/// The arguments of `qgemm inspect`.
#[derive(clap::Args)]
pub struct Args {
    /// The model, or any shard of a split one
    #[arg(value_name = "MODEL.gguf")]
    model: PathBuf,
}

/// Lists the model's metadata, its tensors, and their totals by type.
pub fn run(args: &Args, console: Console) -> Result<()> {
    console.print(&Report::of(&Gguf::open(&args.model)?))
}

#[derive(Serialize)]
struct Report<'a> {
    files: Vec<String>,
    version: u32,
    metadata: Metadata<'a>,
    tensors: Vec<TensorSummary<'a>>,
    /// The type with the most bytes comes first.
    types: Vec<TypeTotal>,
    total: Total,
}

#[derive(Serialize)]
struct TypeTotal {
    r#type: &'static str,
    #[serde(flatten)]
    total: Total,
}

#[derive(Default, Serialize)]
struct Total {
    tensors: usize,
    values: u64,
    bytes: u64,
}

impl<'a> Report<'a> {
    fn of(model: &'a Gguf) -> Self {
        let total_of = |&dtype: &DType| TypeTotal {
            r#type: dtype.name(),
            total: Total::of(model.tensors().filter(|tensor| tensor.dtype() == dtype)),
        };
        let mut types: Vec<_> = DType::ALL.iter().map(total_of).collect();
        types.retain(|of_type| of_type.total.tensors > 0);
        types.sort_by_key(|of_type| Reverse(of_type.total.bytes));
        Self {
            files: model.paths().iter().map(|path| path.display().to_string()).collect(),
            version: model.version(),
            metadata: Metadata(model),
            tensors: model.tensors().map(TensorSummary::of).collect(),
            types,
            total: Total::of(model.tensors()),
        }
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
        let by_type = self.types.iter().map(|of_type| (of_type.r#type, &of_type.total));
        for (label, &Total { tensors, values, bytes }) in by_type.chain([("total", &self.total)]) {
            let bits = format!("{:.2}", 8.0 * bytes as f64 / values.max(1) as f64);
            table.push([&label, &tensors, &values, &bytes, &binary_size(bytes), &bits]);
        }
        table
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for file in &self.files {
            writeln!(f, "{}", printable(file))?;
        }
        writeln!(f, "GGUF version {}; shapes list the slowest dimension first\n", self.version)?;
        let tensors = TensorSummary::table(&self.tensors);
        write!(f, "{}\n{tensors}\n{}", self.metadata.table(), self.totals_table())
    }
}

impl Total {
    fn of<'a>(tensors: impl Iterator<Item = TensorView<'a>>) -> Self {
        // Tensors may overlap, so the file's size doesn't bound these sums.
        tensors.fold(Self::default(), |total, tensor| Self {
            tensors: total.tensors + 1,
            values: total.values.saturating_add(tensor.shape().iter().product::<usize>() as u64),
            bytes: total.bytes.saturating_add(tensor.data().len() as u64),
        })
    }
}
