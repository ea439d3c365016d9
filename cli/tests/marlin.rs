//! `qgemm matmul` with Marlin's format: quantizing to it, and GPTQ files.

use bytemuck::cast_slice;
use qgemm::marlin::{GroupSize, Matrix};
use qgemm::reference::{self, Accuracy};
use qgemm::{DType, MatmulKernel, WeightFormat};
use safetensors::Dtype;
use workload::gaussian;

use crate::support::{Folder, Run};

const MATMUL: &str = "matmul m.safetensors --input x.npy -o y.npy --tensor";

#[test]
fn plain_weights_are_quantized_for_any_kernel() {
    let (folder, shape) = (Folder::new(), [10, 100]);
    let (w, x) = (gaussian(1000, 1).unwrap(), gaussian(100, 2).unwrap());
    folder.write_safetensors("m.safetensors", &[("w", Dtype::F32, &shape, cast_slice(&w))]);
    folder.write_npy("x.npy", &[100], &x);
    let check = |flags: &str, weights: &[f32]| {
        let report = folder.simulated(&format!("{MATMUL} w {flags}")).json(0);
        let expected =
            reference::matmul(&x, DType::F32, cast_slice(weights), [1, 10, 100]).unwrap();
        assert!(
            Accuracy::of(&folder.read_npy("y.npy").1, &expected).unwrap().nmse < 1e-6,
            "{flags}"
        );
        report
    };
    let quantized =
        |size, scales| Matrix::quantize(&w, shape, size, scales).unwrap().dequantize().unwrap();
    check("", &w);
    check("--marlin ROW --scale-type bf16", &quantized(GroupSize::Row, DType::BF16));
    for kernel in MatmulKernel::ALL.iter().filter(|kernel| kernel.supports(WeightFormat::Marlin)) {
        let report = check(
            &format!("--marlin 32 --kernel {kernel}"),
            &quantized(GroupSize::G32, DType::F16),
        );
        assert_eq!(report["kernel"], kernel.name());
    }
    folder.simulated(&format!("{MATMUL} w --marlin 48")).is_misuse("32, 64, 128, row");
    folder.simulated(&format!("{MATMUL} w --gptq-version 2")).is_refused(&["no GPTQ layer"]);
    folder.simulated(&format!("{MATMUL} v")).is_refused(&["m.safetensors", "no tensor \"v\""]);
}

/// Eight outputs of 64 inputs. All codes are 9 and all stored zeros 7, and the groups' scales are 1 and 10.
/// Only input 1 isn't zero, and with act-order it is in the second group.
fn gptq_folder(with_act_order: bool) -> Folder {
    let (folder, mut x) = (Folder::new(), [0.0; 64]);
    let (scales, g_idx) = ([[1.0_f32; 8], [10.0; 8]], [[0_i32, 1]; 32]);
    let tensors: [(&str, Dtype, &[usize], &[u8]); 5] = [
        ("up.qweight", Dtype::I32, &[8, 8], &[0x99; 256]),
        ("up.scales", Dtype::F32, &[2, 8], cast_slice(&scales)),
        ("up.qzeros", Dtype::I32, &[2, 1], &[0x77; 8]),
        ("up.bias", Dtype::F16, &[8], &[0; 16]),
        ("up.g_idx", Dtype::I32, &[64], cast_slice(&g_idx)),
    ];
    folder.write_safetensors("m.safetensors", &tensors[..4 + usize::from(with_act_order)]);
    x[1] = 1.0;
    folder.write_npy("x.npy", &[64], &x);
    folder
}

#[track_caller]
fn assert_gives(folder: &Folder, arguments: &str, expected: f32) {
    folder.simulated(&format!("{MATMUL} {arguments}")).exits_with(0);
    assert_eq!(folder.read_npy("y.npy").1, [expected; 8]);
}

#[test]
fn the_version_comes_from_the_flag_or_else_the_configuration_or_else_the_zeros() {
    let folder = gptq_folder(false);
    assert_gives(&folder, "up", 1.0);
    assert_gives(&folder, "up --gptq-version 1-gptqmodel", 1.0);
    assert_gives(&folder, "up.qweight --gptq-version 2", 2.0);

    folder.write(
        "config.json",
        r#"{"quantization_config": {"bits": 4, "checkpoint_format": "gptq_v2"}}"#,
    );
    assert_gives(&folder, "up", 2.0);
    assert_gives(&folder, "up --gptq-version 1", 1.0);
    folder.write("quantize_config.json", "\u{FEFF}{\"format\": \"gptq\", \"group_size\": 32}\r\n");
    assert_gives(&folder, "up", 1.0);
}

#[test]
fn act_order_works() {
    assert_gives(&gptq_folder(true), "up", 10.0);
}

#[test]
fn a_layer_is_found_in_any_shard_and_its_bias_is_added_to_each_token() {
    let (folder, bias) = (Folder::new(), [1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    let tensors: [(&str, Dtype, &[usize], &[u8]); _] = [
        ("up.qweight", Dtype::I32, &[4, 8], &[0x88; 128]),
        ("up.scales", Dtype::F32, &[1, 8], cast_slice(&[1.0_f32; 8])),
        ("up.qzeros", Dtype::I32, &[1, 1], &[0x77; 4]),
        ("up.bias", Dtype::F32, &[8], cast_slice(&bias)),
    ];
    folder.write_safetensors("m-1-of-2.safetensors", &tensors[..2]);
    folder.write_safetensors("m-2-of-2.safetensors", &tensors[2..]);
    folder.write_npy("x.npy", &[2, 32], &[1.0; 64]);
    for (model, output) in [(".", "a.npy"), ("m-2-of-2.safetensors", "b.npy")] {
        folder.simulated(&format!("matmul {model} --tensor up --input x.npy -o {output}")).text();
        assert_eq!(folder.read_npy(output).1, bias.repeat(2));
    }
}

#[test]
fn no_file_of_the_model_is_overwritten() {
    let folder = gptq_folder(false);
    let index = r#"{"weight_map": {"up.bias": "m.safetensors", "w": "other.safetensors"}}"#;
    folder.write("m.safetensors.index.json", index);
    folder.write_safetensors("other.safetensors", &[("w", Dtype::F16, &[1], &[0; 2])]);
    folder.write("quantize_config.json", "{}");
    folder.write("config.json", "{}");
    for file in
        ["quantize_config.json", "config.json", "m.safetensors.index.json", "other.safetensors"]
    {
        let arguments = format!("matmul m.safetensors --tensor up --input x.npy -o {file}");
        folder.simulated(&arguments).is_refused(&["is an input"]);
    }
}

#[test]
fn other_models_are_refused_by_name() {
    let folder = gptq_folder(false);
    folder.simulated(&format!("{MATMUL} up --marlin 128")).is_refused(&["quantized already"]);
    let cases = [
        (r#"{"bits": 8}"#, ["quantize_config.json", "`bits` is 8"]),
        (r#"{"quant_method": "awq"}"#, ["quantize_config.json", "\"awq\""]),
        (r#"{"checkpoint_format": "marlin"}"#, ["quantize_config.json", "\"marlin\""]),
        (r#"{"bits": 4"#, ["quantize_config.json", "line 1"]),
        (r#"{"desc_act": true}"#, ["m.safetensors", "no tensor \"up.g_idx\""]),
        (r#"{"group_size": 128}"#, ["m.safetensors", "64 inputs are not 2 groups of 128"]),
    ];
    for (config, phrases) in cases {
        folder.write("quantize_config.json", config);
        folder.simulated(&format!("{MATMUL} up")).is_refused(&phrases);
    }
}
