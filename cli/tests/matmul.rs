//! `qgemm matmul`.

use qgemm::reference;
use qgemm::{DType, Device, DeviceSpec, MatmulKernel};
use serde_json::{Value, json};
use workload::{Judge, Precision, gaussian};

use crate::support::{Folder, Run, SAMPLE_SHAPE, sample_folder};

const N: usize = SAMPLE_SHAPE[0];
const K: usize = SAMPLE_SHAPE[1];
const MATMUL: &str = "matmul sample.gguf --tensor q4_0 --input x.npy -o y.npy";

/// Multiplies Gaussian activations of `[token_shape, K]`, checks the product, and returns the report.
#[track_caller]
fn multiply(folder: &Folder, token_shape: &[usize], flags: &str) -> Value {
    let tokens = token_shape.iter().product();
    let x = gaussian(tokens * K, 1).unwrap();
    folder.write_npy("x.npy", &[token_shape, &[K]].concat(), &x);
    let report = folder.simulated(&format!("{MATMUL} {flags}")).json(0);

    let (shape, y) = folder.read_npy("y.npy");
    assert_eq!(shape, [token_shape, &[N]].concat());
    assert_eq!(report["shape"], json!(shape));
    let sample = qgemm::gguf::sample();
    let w = sample.tensor("q4_0").unwrap();
    let expected = reference::matmul(&x, DType::Q4_0, w.data(), [tokens, N, K]).unwrap();
    let named = flags.split_once("--kernel ").map(|(_, name)| name.parse().unwrap());
    let twin = Device::open(DeviceSpec::Sim).unwrap().upload_weight(w).unwrap();
    let precision = Precision::of(named, [DType::F32; 2], tokens, &twin);
    let verdict = Judge::new(w).unwrap().verdict(&x, &y, &expected, precision).unwrap();
    assert!(verdict.passes(), "{verdict}");
    report
}

#[test]
fn the_input_may_have_any_rank() {
    let folder = sample_folder();
    for token_shape in [&[][..], &[3], &[0], &[2, 1, 2, 1, 2]] {
        let report = multiply(&folder, token_shape, "");
        assert!(report["kernel"].as_str().unwrap().parse::<MatmulKernel>().is_ok());
    }
}

#[test]
fn the_report_names_the_kernel_that_ran() {
    let folder = sample_folder();
    for kernel in MatmulKernel::ALL.iter().filter(|kernel| kernel.supports(DType::Q4_0)) {
        assert_eq!(multiply(&folder, &[2], &format!("--kernel {kernel}"))["kernel"], kernel.name());
    }
    let report = json!({"device": "cpu", "output": "y.npy", "kernel": null, "shape": [2, N]});
    assert_eq!(multiply(&folder, &[2], "--device cpu"), report);
    let text = folder.simulated(MATMUL).args(["--kernel", "PLAIN"]).text();
    assert_eq!(text, "wrote y.npy: float32 [2, 32], by the kernel plain\n");
}

#[test]
fn a_product_that_overflows_gets_a_warning() {
    let folder = Folder::new();
    folder.write_gguf("m.gguf", &[("w", DType::F32, &[1, 1], &4.0_f32.to_le_bytes())]);
    folder.write_npy("x.npy", &[2, 1], &[1.0, f32::MAX]);
    let (_, stderr) =
        folder.simulated("matmul m.gguf --tensor w --input x.npy -o y.npy").exits_with(0);
    assert!(stderr.contains("warning: y.npy: the value at [1, 0] is not a finite"), "{stderr}");
    assert_eq!(folder.read_npy("y.npy").1, [4.0, f32::INFINITY]);
}

#[test]
fn bad_input_is_refused() {
    let folder = Folder::new();
    let (w, ids) = (("w", DType::Q4_0, &[1, 32][..], &[0; 18][..]), &[0; 32]);
    folder.write_gguf(
        "m.gguf",
        &[w, ("ids", DType::I8, &[1, 32], ids), ("bias", DType::F32, &[8], &[0; 32])],
    );
    folder.write_npy("x.npy", &[32], &[1.0; 32]);
    folder.write_npy("turned.npy", &[32, 2], &[1.0; 64]);
    folder.write_npy("nan.npy", &[32], &[f32::NAN; 32]);
    folder.write("text.npy", "1, 2, 3");
    let cases: [(&str, &[&str]); 9] = [
        ("w --input turned.npy -o y.npy", &["m.gguf", "[1, 32]", "turned.npy", "[32, 2]"]),
        ("w --input nan.npy -o y.npy", &["nan.npy", "NaN"]),
        ("w --input text.npy -o y.npy", &["text.npy", "not an .npy"]),
        ("w --input x.npy -o x.npy", &["x.npy", "is an input"]),
        ("w --input x.npy -o m.gguf", &["m.gguf", "is an input"]),
        ("w --input x.npy -o y.npy --kernel float", &["m.gguf", "doesn't take Q4_0"]),
        ("w --input x.npy -o y.npy --kernel plain --device cpu", &["runs no kernels"]),
        ("bias --input x.npy -o y.npy", &["m.gguf", "\"bias\"", "not a matrix"]),
        ("ids --input x.npy -o y.npy", &["m.gguf", "\"ids\"", "I8"]),
    ];
    for (arguments, phrases) in cases {
        folder.simulated(&format!("matmul m.gguf --tensor {arguments}")).is_refused(phrases);
    }
    folder.simulated(MATMUL).args(["--kernel", "best"]).is_misuse("the choices are plain");
}
