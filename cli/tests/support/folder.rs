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

use super::Run;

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

    /// A shell in this folder that runs `script`, in which `$0` is the program on the CPU.
    #[cfg(unix)]
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.current_dir(&self.0).args(["-c", script, env!("CARGO_BIN_EXE_qgemm")]);
        command.env("QGEMM_DEVICE", "cpu").env("RAYON_NUM_THREADS", "1").env_remove("QGEMM_ARCH");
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

    /// An `.npy` file of any type, such as `<i8`, with `data` after its header.
    pub fn write_raw_npy(&self, file: &str, descr: &str, shape: &[usize], data: &[u8]) {
        let shape = String::from_iter(shape.iter().map(|extent| format!("{extent},")));
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}\n");
        let length = (header.len() as u16).to_le_bytes();
        self.write(file, [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat());
    }

    /// Runs `op` with `arguments` on the simulator and the CPU. Both must give the `expected` values.
    #[track_caller]
    pub fn assert_op_gives(&self, arguments: &str, shape: &[usize], expected: &[f32]) {
        for device in ["sim", "cpu"] {
            self.qgemm(&format!("op {arguments} -o y.npy --device {device}")).text();
            let (y_shape, y) = self.read_npy("y.npy");
            let is_close = y.iter().zip(expected).all(|(y, expected)| (y - expected).abs() < 1e-5);
            let is_right = is_close && y_shape == shape && y.len() == expected.len();
            assert!(is_right, "{arguments} on {device} gave {y:?} in shape {y_shape:?}");
        }
    }

    /// The shape and the values.
    pub fn read_npy(&self, file: &str) -> (Vec<usize>, Vec<f32>) {
        let bytes = fs::read(self.path(file)).unwrap();
        let array = NpyFile::new(&bytes[..]).unwrap();
        (array.shape().iter().map(|&extent| extent as usize).collect(), array.into_vec().unwrap())
    }
}
