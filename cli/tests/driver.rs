//! What the program says about drivers and cards that it can't use, shown with a mock driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::json;

use crate::support::{Folder, Run, assert_has_row, sample_folder};

const LIBRARY: &str = "libcuda.so.1";
const COMPUTE: &str = "dequantize sample.gguf --tensor q4_0 -o w.npy";

/// The folder that holds the mock.
static MOCK: LazyLock<PathBuf> = LazyLock::new(|| {
    // Tests may run in several processes at once, so each builds apart and then renames.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mock-driver");
    fs::create_dir_all(&folder).unwrap();
    let build = tempfile::tempdir_in(&folder).unwrap();
    let built = build.path().join(LIBRARY);
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "tests/support/mock_libcuda.rs", "-o"]);
    assert!(rustc.arg(&built).status().unwrap().success());
    fs::rename(built, folder.join(LIBRARY)).unwrap();
    folder
});

/// `qgemm` with the mock driver, which `settings` steer or replace.
fn with_mock(folder: &Folder, arguments: &str, settings: &[(&str, &str)]) -> Command {
    let mut command = folder.qgemm(arguments);
    command.env("LD_LIBRARY_PATH", &*MOCK).envs(settings.iter().copied());
    command
}

/// Asking for the GPU must fail, and `auto` must take the simulator. Both must say `cause`.
#[track_caller]
fn assert_unusable(settings: &[(&str, &str)], cause: &str) {
    let folder = sample_folder();
    with_mock(&folder, COMPUTE, settings).args(["--device", "gpu"]).is_refused(&[cause]);
    let (_, stderr) = with_mock(&folder, COMPUTE, settings).exits_with(0);
    assert!(stderr.contains(cause), "{stderr}");
    assert_has_row(&stderr, "device: sim");
    assert_has_row(&with_mock(&folder, "devices", settings).text(), "auto picks sim");
}

#[test]
fn an_old_driver_is_told_both_versions() {
    assert_unusable(
        &[("MOCK_DRIVER_VERSION", "11000")],
        "supports CUDA 11.0, but sm_75 kernels need CUDA 11.4",
    );
    assert_unusable(
        &[("MOCK_DRIVER_VERSION", "12000"), ("QGEMM_ARCH", "sm_90a")],
        "supports CUDA 12.0, but sm_90a kernels need CUDA 12.3",
    );
}

#[test]
fn an_old_card_is_told_its_capability() {
    assert_unusable(&[("MOCK_CAPABILITY", "70")], "Mock GPU has compute capability 7.0");
}

#[test]
fn a_driver_may_find_no_cards() {
    assert_unusable(&[("MOCK_INIT_STATUS", "100")], "the NVIDIA driver finds none");
    assert_unusable(&[("MOCK_DEVICES", "0")], "the driver finds 0");
}

#[test]
fn a_missing_card_is_told_how_many_there_are() {
    with_mock(&Folder::new(), "--device gpu:3", &[("MOCK_DEVICES", "2")])
        .is_refused(&["there is no gpu:3; the driver finds 2"]);
}

#[test]
fn a_driver_that_does_not_start_gives_its_error() {
    assert_unusable(&[("MOCK_INIT_STATUS", "803")], "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
    // This status is newer than cust.
    assert_unusable(&[("MOCK_INIT_STATUS", "810")], "CUDA_ERROR_MPS_CLIENT_TERMINATED");
}

#[test]
fn a_kernel_past_the_cards_tier_is_counted_but_not_timed() {
    let (folder, arguments) = (Folder::new(), "profile gemm-wgmma --shape 16x128 --device gpu");
    let on_ampere =
        || with_mock(&folder, arguments, &[("MOCK_CAPABILITY", "80"), ("QGEMM_ARCH", "")]);
    let report = on_ampere().json(0);
    assert_eq!((&report["tier"], &report["measured"]), (&json!("sm_90a"), &json!(null)));
    assert!(report["launches"][1]["multiply_adds"]["tensor"].as_u64().unwrap() >= 16 * 128 * 128);
    let reason = report["not_measured_reason"].as_str().unwrap();
    assert!(reason.contains("Mock GPU, sm_80") && reason.contains("sm_90a"), "{reason}");
    assert!(on_ampere().text().contains(reason));
}

#[test]
fn a_library_that_cannot_be_loaded_is_named() {
    let damaged = Folder::new();
    damaged.write(LIBRARY, "not a library");
    let path = damaged.path("");
    assert_unusable(
        &[("LD_LIBRARY_PATH", path.to_str().unwrap())],
        "driver is missing or can't be loaded",
    );
}

#[test]
fn devices_describes_each_card_and_why_it_is_unusable() {
    let (folder, settings) = (Folder::new(), [("MOCK_DEVICES", "2"), ("MOCK_CAPABILITY", "61")]);
    let text = with_mock(&folder, "devices", &settings).text();
    assert_has_row(
        &text,
        "gpu:1 none Mock GPU: compute capability 6.1, 40 SMs, 16.0 GiB, driver for CUDA 12.8",
    );
    assert_has_row(&text, "gpu:1: no usable GPU: Mock GPU has compute capability 6.1,");

    let report = with_mock(&folder, "devices", &settings).json(0);
    let reason = report["gpus"][1]["unusable_reason"].as_str().unwrap();
    assert!(text.contains(reason));
    let gpu = json!({
        "device": "gpu:1", "name": "Mock GPU", "capability": "6.1", "multiprocessors": 40,
        "memory_bytes": 16_u64 << 30, "driver": "12.8", "tier": null, "unusable_reason": reason,
    });
    assert_eq!((&report["gpus"][1], &report["no_gpu_reason"]), (&gpu, &json!(null)));
}
