//! The tour's first part: the size and the error of each format.

use std::cmp::Reverse;
use std::fmt;

use anyhow::Result;
use qgemm::gguf::{Gguf, TensorView};
use qgemm::reference::Accuracy;
use qgemm::{DType, Device, QUANTIZABLE_TYPES};
use serde::Serialize;

use super::CREDIT;
use crate::compute;
use crate::table::Align::{Left, Right};
use crate::table::Table;

/// How many weights are shown one by one.
const SHOWN_WEIGHTS: usize = 8;

/// The sample in each of its quantized formats.
#[derive(Serialize)]
pub struct Formats {
    shape: Vec<usize>,
    /// The largest comes first.
    formats: Vec<Format>,
    /// The first weights, as they were and after Q4_0.
    #[serde(skip)]
    first_weights: [(DType, Vec<f32>); 2],
}

#[derive(Serialize)]
struct Format {
    r#type: &'static str,
    bytes_per_weight: f64,
    /// Against the F16 weights.
    nmse: f64,
    /// `None` for a format that qgemm reads but doesn't write.
    same_bytes_as_llama_cpp: Option<bool>,
}

impl Formats {
    /// Decodes llama.cpp's encodings of the sample on `device`, and makes them again there.
    pub fn compare(device: &Device, sample: &Gguf) -> Result<Self> {
        let (f16, q4_0) = (sample.tensor("f16")?, sample.tensor("q4_0")?);
        let originals = values_of(device, f16)?;
        let mut encodings: Vec<_> =
            sample.tensors().filter(|tensor| tensor.dtype().is_quantized()).collect();
        encodings.sort_by_key(|tensor| Reverse(tensor.data().len()));
        let formats = encodings.into_iter().map(|tensor| Format::of(device, tensor, &originals));
        Ok(Self {
            shape: f16.shape().to_vec(),
            formats: formats.collect::<Result<_>>()?,
            first_weights: [(DType::F16, originals), (DType::Q4_0, values_of(device, q4_0)?)]
                .map(|(dtype, values)| (dtype, values[..SHOWN_WEIGHTS].to_vec())),
        })
    }

    /// Whether every format that was written came out as llama.cpp's.
    pub fn passed(&self) -> bool {
        self.formats.iter().all(|format| format.same_bytes_as_llama_cpp != Some(false))
    }

    fn table(&self) -> Table<5> {
        let mut table = Table::new([
            ("type", Left),
            ("bytes/weight", Right),
            ("vs F16", Right),
            ("RMS error", Right),
            ("quantized just now, on this device", Left),
        ]);
        for Format { r#type, bytes_per_weight, nmse, same_bytes_as_llama_cpp } in &self.formats {
            let verdict = match same_bytes_as_llama_cpp {
                Some(true) => "the same bytes as llama.cpp's",
                Some(false) => "WRONG: not llama.cpp's bytes",
                None => "(qgemm only reads this type)",
            };
            let ratio = DType::F16.block_bytes() as f64 / bytes_per_weight;
            table.push([
                r#type,
                &format!("{bytes_per_weight:.2}"),
                &format!("{ratio:.1}× less"),
                &format!("{:.1}%", 100.0 * nmse.sqrt()),
                &verdict,
            ]);
        }
        table
    }
}

impl Format {
    fn of(device: &Device, encoding: TensorView<'_>, originals: &[f32]) -> Result<Self> {
        let dtype = encoding.dtype();
        let is_written = QUANTIZABLE_TYPES.contains(&dtype);
        let ours = is_written.then(|| compute::quantize(device, originals, dtype)).transpose()?;
        Ok(Self {
            r#type: dtype.name(),
            bytes_per_weight: encoding.data().len() as f64 / originals.len() as f64,
            nmse: Accuracy::of(&values_of(device, encoding)?, originals)?.nmse,
            same_bytes_as_llama_cpp: ours.map(|ours| ours == encoding.data()),
        })
    }
}

fn values_of(device: &Device, tensor: TensorView<'_>) -> Result<Vec<f32>> {
    compute::dequantize(device, tensor.data(), tensor.dtype())
}

impl fmt::Display for Formats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, columns) = (self.shape[0], self.shape[1]);
        writeln!(
            f,
            "Here are {rows} × {columns} weights of {CREDIT}.\n\
             Q4_0 keeps one scale for every 32 of them, and rounds each to a 4-bit multiple of it:\n"
        )?;
        for (dtype, weights) in &self.first_weights {
            write!(f, "{dtype:4}")?;
            // Adding zero turns −0 into 0.
            weights.iter().try_for_each(|weight| write!(f, "{:9.4}", weight + 0.0))?;
            writeln!(f, "  ...")?;
        }
        writeln!(f, "\nEach of llama.cpp's formats strikes its own balance of size and error:\n")?;
        write!(f, "{}", self.table())
    }
}
