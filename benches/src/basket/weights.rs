//! Filling a blueprint with random weights, and saving it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::Path;

use anyhow::Result;
use bytemuck::cast_slice;
use libloading::Library;
use qgemm::DType;
use qgemm::gguf::{TensorView, Writer};
use workload::{drawn_from, gaussian};

use super::blueprint::{Blueprint, Contents};
use crate::ffi::functions;

functions! {
    struct Quantizers;
    fn ggml_quantize_chunk(u32, *const f32, *mut u8, i64, i64, i64, *const f32) -> usize;
}

impl Quantizers {
    /// Blocks to draw from. They are ggml's own, since qgemm can't quantize to most types.
    fn pool(&self, dtype: DType) -> Result<Vec<u8>> {
        /// A row of 4096 such weights leaves a normalized token at about its size.
        const DEVIATION: f32 = 0.014;
        let (rows, columns) = (256, 1024);
        let values = Vec::from_iter(gaussian(rows * columns, 1)?.iter().map(|x| DEVIATION * x));
        // The smallest types refuse to work without a matrix of importances.
        let importances = vec![1.0_f32; columns];
        let mut blocks = vec![0; values.len() / dtype.block_values() * dtype.block_bytes()];
        let (from, to, [rows, columns]) =
            (values.as_ptr(), blocks.as_mut_ptr(), [rows as i64, columns as i64]);
        // SAFETY: the three buffers have the sizes that these rows and columns ask for.
        unsafe {
            (self.ggml_quantize_chunk)(dtype.id(), from, to, 0, rows, columns, importances.as_ptr())
        };
        Ok(blocks)
    }
}

/// Writes a GGUF file that the llama.cpp in `peer` loads. It has no vocabulary, so it can only be timed.
pub fn write(model: &Blueprint, peer: &Path, path: &Path) -> Result<()> {
    // SAFETY: the user built this library to be run.
    let quantizers = Quantizers::find_in(unsafe {
        Library::new(peer.canonicalize()?.join("libggml-base.so"))
    }?)?;
    // Matrices of one shape and type share their bytes, so that only about one layer is in memory.
    let (mut matrices, mut floats) = (HashMap::new(), HashMap::new());
    for (seed, (name, shape, contents)) in (0..).zip(&model.tensors) {
        let count = shape.iter().product();
        match *contents {
            Contents::Blocks(dtype) => {
                if let Entry::Vacant(entry) = matrices.entry((shape, dtype)) {
                    entry.insert(drawn_from(&quantizers.pool(dtype)?, dtype, shape, seed)?);
                }
            }
            Contents::Gaussian(mean, deviation) => {
                floats.insert(
                    name,
                    Vec::from_iter(gaussian(count, seed)?.iter().map(|x| mean + deviation * x)),
                );
            }
        }
    }

    let mut writer = Writer::new();
    writer.add_metadata("general.architecture", model.architecture)?;
    writer.add_metadata("tokenizer.ggml.model", "no_vocab")?;
    for (key, value) in &model.settings {
        writer.add_metadata(&format!("{}.{key}", model.architecture), value.clone())?;
    }
    for (name, shape, contents) in &model.tensors {
        let (dtype, bytes) = match *contents {
            Contents::Blocks(dtype) => (dtype, &matrices[&(shape, dtype)][..]),
            Contents::Gaussian(..) => (DType::F32, cast_slice(&floats[name])),
        };
        writer.add_tensor(TensorView::new(name, dtype, shape, bytes)?)?;
    }
    Ok(writer.write_to(File::create(path)?)?)
}
