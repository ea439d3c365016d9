//! `qgemm quantize`.

use bytemuck::cast_slice;
use qgemm::gguf::{TensorView, Value};
use qgemm::{DType, bf16, reference};
use safetensors::Dtype;
use serde_json::json;
use workload::gaussian;

use crate::support::{
    Folder, Run, SAMPLE_SHAPE, assert_has_row, sample_bytes, sample_folder, sample_values,
};

/// More values than the program converts at a time.
const LARGE_SHAPE: [usize; 2] = [1100, 960];

#[track_caller]
fn assert_holds(folder: &Folder, name: &str, dtype: DType, shape: &[usize], data: &[u8]) {
    let expected = TensorView::new(name, dtype, shape, data).unwrap();
    assert_eq!(folder.read_gguf("out.gguf").tensor(name).unwrap(), expected);
}

#[track_caller]
fn assert_refused(folder: &Folder, input: &str, phrases: &[&str]) {
    let arguments = format!("quantize {input} --type q4_0 -o out.gguf --device cpu");
    folder.qgemm(&arguments).is_refused(&[&[&*format!("error: {input}: ")], phrases].concat());
}

#[test]
fn the_samples_floats_give_llama_cpps_bytes() {
    let folder = sample_folder();
    folder.simulated("dequantize sample.gguf --tensor f16 -o up.npy").text();
    for (device, name) in [("sim", "q4_0"), ("sim", "Q5_1"), ("sim", "q8_0"), ("cpu", "q4_0")] {
        let arguments = format!("quantize up.npy --type {name} -o out.gguf --device {device}");
        let (dtype, bytes) = (name.parse::<DType>().unwrap(), sample_bytes(&name.to_lowercase()));
        let up = json!({"name": "up", "type": dtype.name(), "shape": SAMPLE_SHAPE, "bytes": bytes.len()});
        let report = json!({"device": device, "output": "out.gguf", "tensors": [up]});
        assert_eq!(folder.qgemm(&arguments).json(0), report);
        assert_holds(&folder, "up", dtype, &SAMPLE_SHAPE, &bytes);
    }
    let model = folder.read_gguf("out.gguf");
    assert_eq!(model.get("general.quantization_version"), Some(&Value::U32(2)));
}

#[test]
fn a_large_vector_is_quantized_under_the_name_given() {
    let (folder, count) = (Folder::new(), LARGE_SHAPE.iter().product());
    let values = gaussian(count, 1).unwrap();
    folder.write_npy("v.NPY", &[count], &values);
    let text = folder.qgemm("quantize v.NPY --type q4_0 -o out.gguf --name w --device cpu").text();
    assert_has_row(&text, "wrote out.gguf: 1 tensor, 580.1 KiB");
    let blocks = reference::quantize(DType::Q4_0, &values).unwrap();
    assert_holds(&folder, "w", DType::Q4_0, &[count], &blocks);
}

#[test]
fn each_float_type_of_safetensors_is_quantized() {
    let (folder, f32s, f16s) = (Folder::new(), sample_values("f16"), sample_bytes("f16"));
    let f64s: Vec<_> = f32s.iter().copied().map(f64::from).collect();
    // The model was trained in BF16, so this loses nothing.
    let bf16s: Vec<_> = f32s.iter().copied().map(bf16::from_f32).collect();
    let tensors: [(_, _, &[usize], &[u8]); 4] = [
        ("f64", Dtype::F64, &SAMPLE_SHAPE, cast_slice(&f64s)),
        ("f32", Dtype::F32, &[2, 2, 8, 1536], cast_slice(&f32s)),
        ("f16", Dtype::F16, &SAMPLE_SHAPE, &f16s),
        ("bf16", Dtype::BF16, &SAMPLE_SHAPE, cast_slice(&bf16s)),
    ];
    folder.write_safetensors("m.safetensors", &tensors);
    folder.simulated("quantize m.safetensors --type q4_0 -o out.gguf").text();
    for (name, _, shape, _) in tensors {
        assert_holds(&folder, name, DType::Q4_0, shape, &sample_bytes("q4_0"));
    }
}

#[test]
fn other_tensors_are_kept_with_a_notice() {
    let (folder, data) = (Folder::new(), &sample_bytes("f16")[..128]);
    let kept: [(_, _, _, &[usize], _); 4] = [
        ("norm", Dtype::BF16, DType::BF16, &[64], "it has fewer than 2 dimensions"),
        ("narrow", Dtype::F64, DType::F64, &[2, 8], "rows of 8 values are not whole Q4_0 blocks"),
        ("ids", Dtype::I32, DType::I32, &[1, 32], "only F64, F32, F16 and BF16 are quantized"),
        ("fp8", Dtype::F8_E4M3, DType::F8_E4M3, &[4, 32], "only"),
    ];
    let tensors = kept.map(|(name, dtype, _, shape, _)| (name, dtype, shape, data));
    folder.write_safetensors("m.safetensors", &tensors);
    let (_, stderr) =
        folder.simulated("quantize m.safetensors --type q4_0 -o out.gguf").exits_with(0);
    for (name, _, dtype, shape, reason) in kept {
        assert_holds(&folder, name, dtype, shape, data);
        assert_has_row(&stderr, &format!("m.safetensors: tensor {name:?} stays {dtype}: {reason}"));
    }
}

#[test]
fn values_that_blocks_cannot_hold_are_located() {
    let folder = Folder::new();
    let cases = [
        (f32::NAN, "the value at [1099, 959] is not a finite f32 (NaN)"),
        (f32::NEG_INFINITY, "the value at [1099, 959] is not a finite f32 (-inf)"),
        (-6e5, "the block at [1099, 928] reaches a magnitude of 6e5, which overflows"),
    ];
    for (value, cause) in cases {
        let mut values = vec![1.0; LARGE_SHAPE.iter().product()];
        *values.last_mut().unwrap() = value;
        folder.write_npy("w.npy", &LARGE_SHAPE, &values);
        assert_refused(&folder, "w.npy", &["tensor \"w\"", cause]);
    }
}

#[test]
fn arrays_that_gguf_cannot_hold_are_refused() {
    let (folder, long) = (Folder::new(), "w".repeat(64) + ".npy");
    let cases: [(&str, &[usize], &[&str]); 3] = [
        ("a.npy", &[4, 8], &["tensor \"a\"", "rows of 8 values are not whole Q4_0 blocks of 32"]),
        ("b.npy", &[1, 1, 1, 1, 32], &["tensor \"b\"", "5 dimensions"]),
        (&long, &[32], &["64 bytes", "--name"]),
    ];
    for (file, shape, phrases) in cases {
        folder.write_npy(file, shape, &[1.0; 32]);
        assert_refused(&folder, file, phrases);
    }
}

#[test]
fn safetensors_that_gguf_cannot_hold_are_refused() {
    let (folder, long) = (Folder::new(), "w".repeat(64));
    let cases: [(&str, _, &[usize], &[u8], _); 4] = [
        ("mask", Dtype::BOOL, &[1], &[1], "GGUF has no type for BOOL"),
        ("video", Dtype::F16, &[1; 5], &[0; 2], "5 dimensions"),
        ("huge", Dtype::F64, &[1, 32], cast_slice(&[1e300_f64; 32]), "not a finite f32"),
        (&long, Dtype::F16, &[1], &[0; 2], "64 bytes"),
    ];
    for (name, dtype, shape, data, cause) in cases {
        folder.write_safetensors("m.safetensors", &[(name, dtype, shape, data)]);
        assert_refused(&folder, "m.safetensors", &[&format!("tensor {name:?}"), cause]);
    }
    folder.write_safetensors("m.safetensors", &[]);
    assert_refused(&folder, "m.safetensors", &["no tensors"]);
}

#[test]
fn bad_arguments_are_refused() {
    let folder = sample_folder();
    folder.write_npy("w.npy", &[32], &[1.0; 32]);
    assert_refused(&folder, "sample.gguf", &["must end in .npy or .safetensors"]);
    assert_refused(&folder, "no.npy", &["os error 2"]);
    folder.simulated("quantize w.npy --type q4_0 -o w.npy").is_refused(&["is an input"]);
    folder.simulated("quantize m.safetensors --type q4_0 -o o --name w").is_refused(&["--name"]);
    for name in ["f16", "q2_k", "four"] {
        let arguments = format!("quantize w.npy --type {name} -o out.gguf");
        folder.simulated(&arguments).is_misuse("the choices are Q4_0, ");
    }
}
