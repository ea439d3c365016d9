//! GPTQ layers, and folders that hold them as the quantizers save them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use bytemuck::cast_slice;
use qgemm::Result;
use qgemm::marlin::{GptqFile, GptqVersion};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;
use tempfile::TempDir;

pub const LAYER: &str = "model.layers.0.mlp.up_proj";
pub const INDEX: &str = "model.safetensors.index.json";

/// A layer before it is packed. Codes are `[K, N]`, and scales and zeros `[groups, N]`.
#[derive(Clone, Debug)]
pub struct Layer {
    pub outputs: usize,
    pub codes: Vec<u32>,
    pub scales: Vec<f32>,
    pub zeros: Vec<u32>,
    pub groups: Vec<i32>,
    pub has_g_idx: bool,
    pub bias: Option<Vec<f32>>,
    pub version: GptqVersion,
}

#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Layer {
    /// A symmetric one of version 1, with no `g_idx` and no bias.
    pub fn new(inputs: usize, outputs: usize, group_size: usize) -> Self {
        let scales = inputs.div_ceil(group_size) * outputs;
        Self {
            outputs,
            codes: (0..(inputs * outputs) as u32)
                .map(|i| i.wrapping_mul(0x9E37_79B9) >> 28)
                .collect(),
            scales: (1..=scales).map(|i| i as f32 / 8.0).collect(),
            zeros: vec![8; scales],
            groups: (0..inputs).map(|input| (input / group_size) as i32).collect(),
            has_g_idx: false,
            bias: None,
            version: GptqVersion::V1,
        }
    }

    /// The same, with its inputs scattered among the groups. Their count must not be a multiple of 7.
    pub fn with_act_order(self) -> Self {
        let inputs = self.groups.len();
        let groups = (0..inputs).map(|input| self.groups[input * 7 % inputs]).collect();
        Self { groups, has_g_idx: true, ..self }
    }

    /// The formula, as `[N, K]`.
    pub fn weights(&self) -> Vec<f32> {
        let (n, k) = (self.outputs, self.groups.len());
        let weight = |index: usize| {
            let (output, input) = (index / k, index % k);
            let group = self.groups[input] as usize * n + output;
            self.scales[group] * (self.codes[input * n + output] as f32 - self.zeros[group] as f32)
        };
        (0..n * k).map(weight).collect()
    }

    /// `qweight`, `scales`, `qzeros`, and then `g_idx` and `bias` if it has them.
    pub fn tensors(&self, layer: &str) -> Vec<Tensor> {
        let (n, k, groups) = (self.outputs, self.groups.len(), self.scales.len() / self.outputs);
        let codes =
            |word: usize| (0..8).map(move |i| self.codes[(word / n * 8 + i) * n + word % n]);
        let qweight: Vec<_> = (0..k / 8 * n).map(|word| pack(codes(word))).collect();
        let store = |zeros: &[u32]| match self.version {
            GptqVersion::V1 => pack(zeros.iter().map(|zero| (zero + 15) % 16)),
            GptqVersion::V1GptqModel => pack(zeros.iter().copied()).wrapping_sub(0x1111_1111),
            _ => pack(zeros.iter().copied()),
        };
        let qzeros: Vec<_> = self.zeros.chunks(8).map(store).collect();
        let tensor = |part, dtype, shape: &[usize], bytes: &[u8]| Tensor {
            name: format!("{layer}.{part}"),
            dtype,
            shape: shape.into(),
            bytes: bytes.into(),
        };
        let all = [
            Some(tensor("qweight", Dtype::I32, &[k / 8, n], cast_slice(&qweight))),
            Some(tensor("scales", Dtype::F32, &[groups, n], cast_slice(&self.scales))),
            Some(tensor("qzeros", Dtype::I32, &[groups, n / 8], cast_slice(&qzeros))),
            self.has_g_idx.then(|| tensor("g_idx", Dtype::I32, &[k], cast_slice(&self.groups))),
            self.bias
                .as_ref()
                .map(|bias| tensor("bias", Dtype::F32, &[bias.len()], cast_slice(bias))),
        ];
        all.into_iter().flatten().collect()
    }

    /// Saves it with `config` as its `quantize_config.json`, unless that is empty.
    pub fn saved(&self, config: &str) -> Folder {
        let folder = Folder::new();
        folder.save("model.safetensors", &self.tensors(LAYER));
        if !config.is_empty() {
            folder.write("quantize_config.json", config);
        }
        folder
    }

    #[track_caller]
    pub fn assert_is_read_with(&self, config: &str) {
        assert_eq!(weights(self.saved(config).root()).unwrap(), self.weights(), "{config}");
    }

    #[track_caller]
    pub fn assert_is_refused_with(&self, config: &str, phrase: &str) {
        assert_refused(weights(self.saved(config).root()), phrase);
    }
}

fn pack(nibbles: impl DoubleEndedIterator<Item = u32>) -> u32 {
    nibbles.rev().fold(0, |word, nibble| word << 4 | nibble)
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.root().join(file)
    }

    pub fn write(&self, file: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(file), bytes).unwrap();
        self.path(file)
    }

    pub fn save(&self, file: &str, tensors: &[Tensor]) -> PathBuf {
        let views = tensors.iter().map(|Tensor { name, dtype, shape, bytes }| {
            (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
        });
        self.write(file, safetensors::serialize(views, None).unwrap())
    }

    /// Returns the shards' paths, and then that of any index.
    pub fn save_shards(&self, shards: &[&[Tensor]], with_index: bool) -> Vec<PathBuf> {
        let (mut paths, mut weight_map) = (Vec::new(), BTreeMap::new());
        for (number, tensors) in (1..).zip(shards) {
            let file = format!("model-{number:05}-of-{:05}.safetensors", shards.len());
            weight_map.extend(tensors.iter().map(|tensor| (&tensor.name, file.clone())));
            paths.push(self.save(&file, tensors));
        }
        let index = json!({"metadata": {"total_size": 0}, "weight_map": weight_map});
        paths.extend(with_index.then(|| self.write(INDEX, index.to_string())));
        paths
    }
}

/// Those of [`LAYER`] in the model at `path`.
pub fn weights(path: &Path) -> Result<Vec<f32>> {
    GptqFile::open(path)?.matrix(LAYER)?.dequantize()
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, phrase: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(phrase), "{message:?} doesn't say {phrase:?}");
}
