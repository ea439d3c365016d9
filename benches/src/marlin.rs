//! The original Marlin kernel, from the library that `benches/peers/marlin` builds.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytemuck::cast_slice;
use libloading::Library;
use qgemm::marlin::Matrix;
use qgemm::{DType, Device, f16};
use workload::{Precision, download, poisoned_output, upload_as};

use crate::case::{Case, Outcome};
use crate::ffi::{Address, Handle, address, call, functions};
use crate::stream::Stream;

/// With 4096 tokens on an H100, a few of its outputs are wrong.
pub const MOST_TOKENS: usize = 512;
const GROUP: usize = 128;

functions! {
    struct Api;
    fn marlin_multiply(Address, Address, Address, Address, i32, i32, i32, Address, i32, Handle) -> i32;
}

pub struct Marlin {
    api: Api,
    device: Device,
    stream: Stream,
}

/// A matrix on the GPU, in that kernel's own order.
pub struct Copies(Vec<[qgemm::Tensor; 2]>);

impl Marlin {
    /// `None`, with a notice, if no `library` is named and the default one hasn't been built.
    pub fn load(device: &Device, library: Option<&Path>) -> Result<Option<Self>> {
        let default = PathBuf::from("target/peers/libmarlin.so");
        if library.is_none() && !default.exists() {
            eprintln!("Marlin is left out: run benches/peers/marlin, or pass --marlin");
            return Ok(None);
        }
        let path = std::path::absolute(library.unwrap_or(&default))?;
        // SAFETY: the library was built to be loaded here.
        let library = unsafe { Library::new(&path) }
            .with_context(|| format!("can't load {}", path.display()))?;
        Ok(Some(Self {
            api: Api::find_in(library)?,
            device: device.clone(),
            stream: Stream::new(device)?,
        }))
    }

    /// `None` for a shape that the kernel doesn't take.
    pub fn upload(&self, matrix: &Matrix, copies: usize) -> Result<Option<Copies>> {
        let (n, k) = (matrix.rows(), matrix.columns());
        // With one group in a row it would want its scales in another order.
        if !n.is_multiple_of(256) || !k.is_multiple_of(GROUP) || k == GROUP {
            eprintln!("Marlin is left out for {n}x{k}, a shape that it doesn't take");
            return Ok(None);
        }
        let (words, scales) = (words(matrix), scales(matrix));
        let upload = |_| {
            Ok([
                self.device.upload(cast_slice::<_, i32>(&words), &[words.len()])?,
                self.device.upload(&scales, &[scales.len()])?,
            ])
        };
        Ok(Some(Copies((0..copies).map(upload).collect::<Result<_>>()?)))
    }

    pub fn time_matmul(&self, case: &Case<'_>, Copies(copies): &Copies) -> Result<Outcome> {
        /// It has a lock for each 128 outputs of each of up to 16 parts of the batch.
        const PARTS: usize = 16;
        let (api, [m, n, k]) = (&self.api, case.shape());
        ensure!(m.max(n).max(k) <= i32::MAX as usize, "the shape is too large for Marlin");
        let x = upload_as(&self.device, DType::F16, &case.x, &[m, k])?;
        let (y, locks) =
            (poisoned_output(&x, n)?, self.device.zeros(DType::I32, &[n / 128 * PARTS])?);
        // The uploads are on another stream.
        self.device.synchronize()?;
        // SAFETY: the tensors have these shapes, and outlive the timing.
        let multiply = |[words, scales]: &[qgemm::Tensor; 2]| unsafe {
            let ([x, words, y, scales, locks], stream) =
                ([&x, words, &y, scales, &locks].map(address), self.stream.handle());
            call!(api.marlin_multiply(
                x,
                words,
                y,
                scales,
                m as i32,
                n as i32,
                k as i32,
                locks,
                GROUP as i32,
                stream
            ))
        };
        let calls = case.rotation.calls;
        let time = self.stream.time(|| copies.iter().cycle().take(calls).try_for_each(multiply))?;
        Ok((time / calls as u32, download(&y)?, Precision::F16))
    }
}

/// Tiles of 16 inputs by 64 outputs, with the outputs counting faster, each of 128 words.
fn words(matrix: &Matrix) -> Vec<u32> {
    let tiles_across = matrix.rows() / 64;
    let word = |index: usize| {
        let (tile, lane, part) = (index / 128, index / 4 % 32, index % 4);
        let code = |nibble: usize| {
            let input = 2 * (lane % 4) + 8 * (nibble % 2) + nibble / 4;
            let output = 16 * part + lane / 4 + 8 * (nibble / 2 % 2);
            let (row, column) =
                (tile % tiles_across * 64 + output, tile / tiles_across * 16 + input);
            let (code, _) = matrix.get(row, column).expect("the matrix is whole tiles");
            code
        };
        (0..8).map(|nibble| u32::from(code(nibble)) << (4 * nibble)).sum()
    };
    (0..matrix.rows() * matrix.columns() / 8).map(word).collect()
}

/// A row for each group, in which each 64 outputs are transposed as 8 by 8.
fn scales(matrix: &Matrix) -> Vec<f16> {
    let scale = |index: usize| {
        let (group, slot) = (index / matrix.rows(), index % matrix.rows());
        let output = slot / 64 * 64 + slot % 64 / 8 + 8 * (slot % 8);
        let (_, group) = matrix.get(output, group * GROUP).expect("the matrix is whole tiles");
        f16::from_f32(group.scale)
    };
    (0..matrix.rows() * matrix.columns() / GROUP).map(scale).collect()
}
