//! Checkpoints that can't be used: those that are quantized already, never fetched, or cut short.

use std::fs::File;

use qgemm::{Device, DeviceSpec};
use safetensors::Dtype::{self, BF16, F8_E4M3, F16, F32, I8, I32, I64, U8, U32};

use crate::support::{Folder, Run, model_folder};

const QUANTIZE: &str = "--device cpu quantize m.safetensors --type q4_0 -o out.gguf";

/// A folder with `m.safetensors`, whose tensors are all `[2, 32]`.
fn folder_with(tensors: &[(&str, Dtype)]) -> Folder {
    let whole =
        |&(name, dtype): &(_, Dtype)| (name, dtype, &[2, 32][..], &[0; 512][..8 * dtype.bitsize()]);
    let folder = Folder::new();
    folder.write_safetensors("m.safetensors", &tensors.iter().map(whole).collect::<Vec<_>>());
    folder
}

#[test]
fn a_model_that_is_quantized_already_is_not_quantized_again() {
    let models: [&[(&str, Dtype)]; _] = [
        &[("up.qweight", I32), ("up.scales", F16), ("up.qzeros", I32)],
        &[("up.scales", F16)],
        &[("up.weight", F8_E4M3), ("up.weight_scale_inv", F32)],
        &[("up.weight_scale_inv", F32)],
        &[("up.weight_packed", I32), ("up.weight_scale", BF16)],
        &[("up.weight", I8), ("up.scale", F32)],
        &[("up.weight", U32), ("up.scales", F16), ("up.biases", F16)],
        &[("up.weight", U8), ("up.weight.absmax", F32)],
        &[("experts.up_blocks", U8), ("experts.up_scales", U8)],
    ];
    for tensors in models {
        folder_with(tensors).qgemm(QUANTIZE).is_refused(&["m.safetensors", "quantized already"]);
    }
}

#[test]
fn a_plain_model_may_have_scales_and_integers() {
    let folder = folder_with(&[("up.weight", F16), ("up.layer_scale", F32), ("up.ids", I64)]);
    let report = folder.qgemm(QUANTIZE).json(0);
    let types = report["tensors"].as_array().unwrap().iter().map(|tensor| &tensor["type"]);
    assert!(types.eq(["I64", "Q4_0", "Q4_0"]));
}

#[test]
fn a_git_lfs_pointer_and_a_folder_with_no_model_are_named() {
    let folder = Folder::new();
    folder.qgemm("inspect .").is_refused(&["the folder holds no .safetensors model"]);
    folder.qgemm("check .").is_refused(&["a folder"]);
    for file in ["m.gguf", "m.safetensors"] {
        folder.write(file, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9\n");
        folder.qgemm("inspect").arg(file).is_refused(&[file, "Git LFS pointer", "git lfs pull"]);
    }
    folder.qgemm(QUANTIZE).is_refused(&["Git LFS pointer"]);
}

#[test]
fn a_model_that_is_cut_short_fails_to_load() {
    let folder = model_folder();
    let (model, device) = (folder.read_gguf("llama.gguf"), Device::open(DeviceSpec::Cpu).unwrap());
    let file = File::options().write(true).open(folder.path("llama.gguf")).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    let message = models::Model::load(&device, &model).map(drop).unwrap_err().to_string();
    assert!(message.contains("llama.gguf: the file was cut short"), "{message}");
}
