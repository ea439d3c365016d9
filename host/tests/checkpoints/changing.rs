//! Uploads read a file in chunks, and fail if it is cut short while it is open.

use std::fs::File;
use std::path::Path;

use qgemm::gguf::{Gguf, TensorView, Writer};
use qgemm::marlin::GptqFile;
use qgemm::{DType, Device, DeviceSpec};

use crate::fixtures::{Folder, LAYER, Layer, assert_refused};

fn cut_short(path: &Path) {
    File::options().write(true).open(path).unwrap().set_len(0).unwrap();
}

/// A model whose tensor `w` is a Q8_0 matrix of `shape`, and the bytes of that.
fn saved_matrix(folder: &Folder, shape: [usize; 2]) -> (Gguf, Vec<u8>) {
    let size = DType::Q8_0.bytes_for_shape(&shape).unwrap();
    let mut bytes = Vec::from_iter(0..251).repeat(size.div_ceil(251));
    bytes.truncate(size);
    let mut writer = Writer::new();
    writer.add_tensor(TensorView::new("w", DType::Q8_0, &shape, &bytes).unwrap()).unwrap();
    writer.write_to(File::create(folder.path("m.gguf")).unwrap()).unwrap();
    (Gguf::open(folder.path("m.gguf")).unwrap(), bytes)
}

#[test]
fn a_matrix_of_more_than_one_piece_arrives_whole() {
    let folder = Folder::new();
    let (model, bytes) = saved_matrix(&folder, [4099, 4096]);
    for spec in [DeviceSpec::Cpu, DeviceSpec::Sim] {
        let w = Device::open(spec).unwrap().upload_weight(model.tensor("w").unwrap()).unwrap();
        assert!(w.to_bytes().unwrap() == bytes);
    }
}

#[test]
fn uploads_from_a_gguf_file_that_was_cut_short_fail() {
    let folder = Folder::new();
    let (model, _) = saved_matrix(&folder, [64, 256]);
    cut_short(&folder.path("m.gguf"));
    for spec in [DeviceSpec::Cpu, DeviceSpec::Sim] {
        let (device, w) = (Device::open(spec).unwrap(), model.tensor("w").unwrap());
        assert_refused(device.upload_weight(w), "m.gguf: the file was cut short");
        assert_refused(device.upload_tensor(w), "m.gguf: the file was cut short");
    }
}

#[test]
fn imports_from_a_gptq_model_that_was_cut_short_fail() {
    let folder = Layer { bias: Some(vec![1.0; 8]), ..Layer::new(64, 8, 32) }.saved("");
    let model = GptqFile::open(folder.root()).unwrap();
    cut_short(&folder.path("model.safetensors"));
    assert_refused(model.matrix(LAYER), "model.safetensors: the file was cut short");
    assert_refused(model.bias(LAYER), "model.safetensors: the file was cut short");
}
