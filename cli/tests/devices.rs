//! `qgemm devices`, and choosing a device.

use crate::support::{Folder, Run, assert_has_row, sample_folder};

const COMPUTE: &str = "dequantize sample.gguf --tensor q4_0 -o w.npy";

#[test]
fn there_are_gpus_or_a_reason() {
    let folder = Folder::new();
    let report = folder.qgemm("devices").json(0);
    let gpus = report["gpus"].as_array().unwrap();
    assert_eq!(gpus.is_empty(), report["no_gpu_reason"].is_string(), "{report}");
    let auto = if report["gpus"][0]["tier"].is_string() { "gpu:0" } else { "sim" };
    assert_eq!(report["auto"], auto);

    let text = folder.qgemm("devices").env("QGEMM_ARCH", "sm_80").text();
    assert_has_row(&text, "sim sm_80");
    assert_has_row(&text, "cpu none");
    assert_has_row(&text, "auto picks");
}

#[test]
fn the_flag_goes_on_either_side_and_beats_the_environment() {
    let folder = sample_folder();
    for arguments in [format!("--device cpu {COMPUTE}"), format!("{COMPUTE} --device CPU")] {
        for setting in ["sim", "nonsense"] {
            let (_, stderr) = folder.qgemm(&arguments).env("QGEMM_DEVICE", setting).exits_with(0);
            assert_has_row(&stderr, "device: cpu");
        }
    }
    let (_, stderr) = folder.qgemm(COMPUTE).env("QGEMM_DEVICE", "cpu").exits_with(0);
    assert_has_row(&stderr, "device: cpu");
}

#[test]
fn bad_settings_are_named() {
    let folder = sample_folder();
    folder.qgemm("--device tpu").is_misuse("use auto, gpu, gpu:N, sim or cpu");
    folder.qgemm(COMPUTE).env("QGEMM_DEVICE", "tpu").is_refused(&["QGEMM_DEVICE", "tpu"]);
    folder.qgemm("devices").env("QGEMM_ARCH", "sm_1").is_refused(&["QGEMM_ARCH", "sm_1"]);
}

#[test]
fn a_missing_gpu_is_an_error_and_not_a_fallback() {
    sample_folder().qgemm(COMPUTE).args(["--device", "gpu:999"]).is_refused(&["no usable GPU"]);
}
