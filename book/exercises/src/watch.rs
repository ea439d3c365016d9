//! Checking again whenever a kernel is saved.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use anyhow::{Context, Result};

const KERNELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/src/start");

/// Has cargo build and run this program, with the same arguments less `--watch`, until it is interrupted.
pub fn run() -> Result<Infallible> {
    let mut cargo = crate::cargo::run(&["--package", "exercises"]);
    cargo.args(env::args_os().skip(1).filter(|argument| argument != "--watch"));
    loop {
        let checked = last_save()?;
        cargo.status().context("can't run cargo")?;
        println!("\nWaiting for you to save. Ctrl-C stops.");
        while last_save()? == checked {
            thread::sleep(Duration::from_millis(200));
        }
        println!("\n{}\n", "─".repeat(80));
    }
}

fn last_save() -> Result<Option<SystemTime>> {
    let files = fs::read_dir(KERNELS).with_context(|| format!("can't read {KERNELS}"))?;
    // An editor's own files come and go beside the kernels.
    let kernels =
        files.flatten().filter(|file| file.path().extension().is_some_and(|end| end == "rs"));
    Ok(kernels.filter_map(|file| file.metadata().ok()?.modified().ok()).max())
}
