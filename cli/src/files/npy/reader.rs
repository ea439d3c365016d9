//! Reading the values of an `.npy` file in one pass, into the one buffer that will hold them.

use std::fmt::Display;
use std::io::{BufReader, ErrorKind, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytemuck::Zeroable;
use npyz::TypeChar::{Bool, Float, Int, Uint};
use npyz::{Deserialize, NpyFile, Order};

use super::half::Half;
use super::header::{Header, unsupported};
use super::{Array, Floats, Mask};
use crate::finite::position;
use crate::memory::zeroed;

/// A file or a pipe, whose header has been read.
pub struct Reader<R> {
    header: Header,
    input: R,
    /// That of the whole file. A pipe has none.
    size: Option<u64>,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R, size: Option<u64>) -> Result<Self> {
        Ok(Self { header: Header::read(&mut input)?, input, size })
    }

    pub fn floats(self) -> Result<Array> {
        Ok(match self.header.element {
            (Float, 2) => self.decode(|Half(value)| Ok(value))?.map(Floats::F16),
            _ => self.widened(narrowed)?.map(Floats::F32),
        })
    }

    pub fn f32s(self) -> Result<Array<Vec<f32>>> {
        self.widened(narrowed)
    }

    pub fn mask(self) -> Result<Array<Mask>> {
        Ok(match self.header.element {
            (Bool, _) => {
                let addend = |is_seen: bool| Ok(if is_seen { 0.0 } else { f32::NEG_INFINITY });
                self.decode(addend)?.map(|addends| Mask { addends, is_bool: true })
            }
            (Float, _) => self.widened(saturated)?.map(|addends| Mask { addends, is_bool: false }),
            _ => bail!(
                "it holds {}, but a mask must hold floats to add, or bool with True for what is seen",
                self.header.element_name()
            ),
        })
    }

    pub fn integers(self, narrow: impl Fn(i128) -> Result<i32>) -> Result<Array<Vec<i32>>> {
        match self.header.element {
            (Int, 1) => self.decode(|value: i8| narrow(value.into())),
            (Int, 2) => self.decode(|value: i16| narrow(value.into())),
            (Int, 4) => self.decode(|value: i32| narrow(value.into())),
            (Int, 8) => self.decode(|value: i64| narrow(value.into())),
            (Uint, 1) => self.decode(|value: u8| narrow(value.into())),
            (Uint, 2) => self.decode(|value: u16| narrow(value.into())),
            (Uint, 4) => self.decode(|value: u32| narrow(value.into())),
            (Uint, 8) => self.decode(|value: u64| narrow(value.into())),
            _ => bail!("it holds {}, but must hold integers", self.header.element_name()),
        }
    }

    /// Any floats as f32s, which `narrow` makes of f64s.
    fn widened(self, narrow: impl Fn(f64) -> Result<f32>) -> Result<Array<Vec<f32>>> {
        match self.header.element {
            (Float, 2) => self.decode(|Half(value)| Ok(value.into())),
            (Float, 4) => self.decode(Ok),
            (Float, 8) => self.decode(narrow),
            _ => Err(unsupported(&self.header.element_name())),
        }
    }

    /// The array of what `convert` makes of each stored value.
    fn decode<Stored: Deserialize, T: Zeroable>(
        self,
        convert: impl Fn(Stored) -> Result<T>,
    ) -> Result<Array<Vec<T>>> {
        let Header { parsed, shape, bytes, data_bytes, .. } = self.header;
        let wrong_size = |found: &dyn Display| {
            anyhow!("shape {shape:?} takes {data_bytes} bytes of data, but the file has {found}")
        };
        if let Some(found) = self.size.map(|size| size.saturating_sub(bytes)) {
            ensure!(found == data_bytes, wrong_size(&found));
        }

        let (mut values, order) = (zeroed(shape.iter().product())?, parsed.order());
        let mut data = BufReader::new(self.input);
        for (index, stored) in NpyFile::with_header(parsed, &mut data).data()?.enumerate() {
            let stored = match stored {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    bail!(wrong_size(&format_args!("only {index} values")))
                }
                stored => stored?,
            };
            let index = if order == Order::C { index } else { c_index(index, &shape) };
            let at = || format!("the value at {:?}", position(index, &shape));
            values[index] = convert(stored).with_context(at)?;
        }
        ensure!(data.read(&mut [0])? == 0, wrong_size(&"more"));
        Ok(Array { shape, values })
    }
}

fn narrowed(wide: f64) -> Result<f32> {
    let value = wide as f32;
    ensure!(value.is_finite() == wide.is_finite(), "{wide:e} is too large for f32");
    Ok(value)
}

/// In a mask, the lowest float64 means what the lowest float32 does.
fn saturated(wide: f64) -> Result<f32> {
    narrowed(if wide.is_finite() { wide.max(f32::MIN.into()) } else { wide })
}

/// Where C order puts the value at `fortran_index`, in whose order the first axis is the fastest.
fn c_index(mut fortran_index: usize, shape: &[usize]) -> usize {
    let mut index = 0;
    for &extent in shape {
        index = index * extent + fortran_index % extent;
        fortran_index /= extent;
    }
    index
}
