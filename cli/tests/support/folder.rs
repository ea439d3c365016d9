//! A temporary folder, with the program's inputs and outputs in it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use models::synthetic::{Shape, Synthetic};
use npyz::{NpyFile, WriteOptions, WriterBuilder};
use qgemm::DType;
use qgemm::gguf::{self, Gguf, TensorView, Writer};
use safetensors::Dtype;
use tempfile::TempDir;

pub struct Folder(TempDir);

/// A folder that holds the embedded sample as `sample.gguf`.
pub fn sample_folder() -> Folder {
    let (folder, sample) = (Folder::new(), gguf::sample());
    let mut writer = Writer::new();
    sample.tensors().for_each(|tensor| writer.add_tensor(tensor).unwrap());
    folder.save("sample.gguf", &writer);
    folder
}

/// A folder that holds two tiny random models, `gpt2.gguf` and `llama.gguf`.
pub fn model_folder() -> Folder {
    let folder = Folder::new();
    Synthetic::gpt2(Shape::TINY).unwrap().save(&folder.path("gpt2.gguf")).unwrap();
    Synthetic::llama(Shape::TINY).unwrap().save(&folder.path("llama.gguf")).unwrap();
    folder
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// The program, in this folder, with the words of `arguments` and none of the user's settings.
    pub fn qgemm(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_qgemm"));
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command.env_remove("QGEMM_DEVICE").env_remove("QGEMM_ARCH");
        command
    }

    /// The same, with the simulator as the device unless `arguments` name another.
    pub fn simulated(&self, arguments: &str) -> Command {
        let mut command = self.qgemm(arguments);
        command.env("QGEMM_DEVICE", "sim");
        command
    }

    pub fn write(&self, file: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(file), bytes).unwrap();
    }

    pub fn save(&self, file: &str, model: &Writer<'_>) {
        model.write_to(File::create(self.path(file)).unwrap()).unwrap();
    }

    pub fn write_gguf(&self, file: &str, tensors: &[(&str, DType, &[usize], &[u8])]) {
        let mut writer = Writer::new();
        for &(name, dtype, shape, data) in tensors {
            writer.add_tensor(TensorView::new(name, dtype, shape, data).unwrap()).unwrap();
        }
        self.save(file, &writer);
    }

    pub fn write_safetensors(&self, file: &str, tensors: &[(&str, Dtype, &[usize], &[u8])]) {
        let views = tensors.iter().map(|&(name, dtype, shape, data)| {
            (name, safetensors::tensor::TensorView::new(dtype, shape.to_vec(), data).unwrap())
        });
        self.write(file, safetensors::serialize(views, None).unwrap());
    }

    pub fn read_gguf(&self, file: &str) -> Gguf {
        Gguf::open(self.path(file)).unwrap()
    }

    pub fn write_npy(&self, file: &str, shape: &[usize], values: &[f32]) {
        let shape: Vec<_> = shape.iter().map(|&extent| extent as u64).collect();
        let mut bytes = Vec::new();
        let options = WriteOptions::<f32>::new().default_dtype().shape(&shape);
        let mut writer = options.writer(&mut bytes).begin_nd().unwrap();
        writer.extend(values.iter().copied()).unwrap();
        writer.finish().unwrap();
        self.write(file, bytes);
    }

    /// The shape and the values.
    pub fn read_npy(&self, file: &str) -> (Vec<usize>, Vec<f32>) {
        let bytes = fs::read(self.path(file)).unwrap();
        let array = NpyFile::new(&bytes[..]).unwrap();
        (array.shape().iter().map(|&extent| extent as usize).collect(), array.into_vec().unwrap())
    }
}
