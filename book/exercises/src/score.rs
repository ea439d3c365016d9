//! Comparing the last exercise with the kernel that qgemm ships.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use exercise_kernels::{solution, start};
use launch::Device;
use serde_json::Value;
use simt::sim::Operation;

use crate::checks::four_bit;
use crate::exercise::Version;
use crate::trial::Trial;

pub const EXERCISE: &str = "fast-gemv";
const SHIPPED: &str = "gemv-dp2a";

/// Prints both kernels' counts, and on a GPU their times. The learner's kernel must have passed its check.
pub fn print(version: Version, device: &Device) -> Result<()> {
    let is_a_gpu = device.info().gpu.is_some();
    let size @ [n, k] = if is_a_gpu { [14336, 4096] } else { [512, 4096] };
    let (kernel, launch): (_, four_bit::LaunchForShape) = match version {
        Version::Start => (start::fast_gemv::fast_gemv(), start::fast_gemv::launch),
        Version::Solution => (solution::fast_gemv::fast_gemv(), solution::fast_gemv::launch),
    };
    let mut trial = Trial::new(device, false);
    four_bit::fast_gemv_case(&mut trial, kernel, launch, size)?;
    let shipped = profile_shipped(size, is_a_gpu)?;
    let figure = |path: &str| {
        shipped.pointer(path).and_then(Value::as_f64).context("qgemm's profile lacks a figure")
    };

    let rows = match (&trial.profile, trial.time()?) {
        (Some(profile), _) => {
            let (global, shared) =
                (profile.total(Operation::GLOBAL), profile.total(Operation::SHARED));
            let of_launch = |path: &str| figure(&format!("/launches/0/{path}"));
            let threads = profile.config.grid.count() * profile.config.block.count();
            let wavefronts = of_launch("global/wavefronts")? + of_launch("shared/wavefronts")?;
            let shuffles = profile.total(&[Operation::Shuffle]).requests;
            let cycles = global.wavefronts + shared.wavefronts + shuffles;
            vec![
                ("threads", threads as f64, of_launch("blocks")? * of_launch("threads")?),
                ("global requests", global.requests as f64, of_launch("global/requests")?),
                ("sectors", global.sectors as f64, of_launch("global/sectors")?),
                ("cycles of L1", cycles as f64, wavefronts + of_launch("shuffles")?),
            ]
        }
        (None, time) => {
            let nanoseconds = time.context("the kernel wasn't timed")?.as_secs_f64() * 1e9;
            vec![("nanoseconds", nanoseconds, 1e3 * figure("/measured/microseconds")?)]
        }
    };
    println!("\n{:20}{:>10}{SHIPPED:>12}", format!("N = {n}, K = {k}"), "yours");
    rows.iter().for_each(|(what, yours, theirs)| println!("{what:20}{yours:10.0}{theirs:12.0}"));
    let (what, yours, theirs) = rows[rows.len() - 1];
    println!(
        "\nBy {what} you score {:.0}, where the shipped kernel has 100.",
        100.0 * theirs / yours
    );
    if !is_a_gpu {
        println!(
            "The simulator counts neither waiting nor most instructions. Only a GPU can settle it."
        );
    }
    Ok(())
}

/// The exercises are built without qgemm's kernels, so this asks its program.
fn profile_shipped([n, k]: [u32; 2], on_a_gpu: bool) -> Result<Value> {
    let (shape, device) = (format!("{n}x{k}"), if on_a_gpu { "gpu" } else { "sim" });
    eprintln!("Profiling {SHIPPED}. If qgemm isn't built yet, that takes a few minutes.");
    let mut cargo = crate::cargo::run(&[]);
    cargo.args(["profile", SHIPPED, "--shape", &shape, "--device", device, "--json"]);
    let output = cargo.stderr(Stdio::inherit()).output().context("can't run cargo")?;
    ensure!(output.status.success(), "qgemm couldn't profile {SHIPPED}");
    Ok(serde_json::from_slice(&output.stdout)?)
}
