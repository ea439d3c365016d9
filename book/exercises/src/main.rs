//! Runs an exercise of the tutorial on the simulator, and then on the GPU if there is one.

mod budget;
mod catalogue;
mod checks;
mod failure;
#[cfg(test)]
mod tests;
mod trial;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use launch::{Device, DeviceSpec};
use simt::Tier;

use crate::catalogue::{EXERCISES, Exercise, Version};

/// Checks your kernel for an exercise. Without a name, lists the exercises.
#[derive(Parser)]
#[command(name = "cargo run -p exercises --")]
struct Options {
    /// An exercise, or `all`
    name: Option<String>,

    /// Run the solution instead of your kernel
    #[arg(long, requires = "name")]
    solution: bool,
}

fn main() -> ExitCode {
    run(Options::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: Options) -> Result<ExitCode> {
    let Some(name) = options.name else {
        println!("chapter  exercise        about");
        for exercise in EXERCISES {
            println!("{:7}  {:16}{}", exercise.chapter, exercise.name(), exercise.topic);
        }
        return Ok(ExitCode::SUCCESS);
    };
    let version = if options.solution { Version::Solution } else { Version::Start };
    let (simulator, gpu) = devices()?;
    let mut all_pass = true;
    for exercise in named(&name)? {
        all_pass &= attempt(exercise, version, &simulator, gpu.as_ref())?;
    }
    Ok(if all_pass { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn named(name: &str) -> Result<&'static [Exercise]> {
    if name == "all" {
        return Ok(EXERCISES);
    }
    let exercise = EXERCISES.iter().find(|exercise| exercise.name() == name.replace('_', "-"));
    exercise.map(std::slice::from_ref).with_context(|| {
        format!("no exercise is called {name:?}; `cargo run -p exercises` lists them")
    })
}

/// The simulator, and the GPU unless there is none or `QGEMM_DEVICE` names another device.
fn devices() -> launch::Result<(Device, Option<Device>)> {
    let gpu = Device::simulator_and_gpu(&exercise_kernels::PTX)?.into_iter().nth(1);
    Ok((Device::open_with_tier(DeviceSpec::Sim, Tier::Sm90a)?, gpu))
}

/// Prints the verdict of each device, and returns whether the kernel passed.
fn attempt(
    exercise: &Exercise,
    version: Version,
    simulator: &Device,
    gpu: Option<&Device>,
) -> Result<bool> {
    let name = exercise.name();
    for (device, place) in [(Some(simulator), "simulator"), (gpu, "GPU")] {
        let Some(device) = device else { continue };
        if device.info().tier < Some((exercise.tier)()) {
            println!("{name} needs {}, which the {place} doesn't run", (exercise.tier)());
            continue;
        }
        match exercise.run(version, device) {
            Ok(()) => println!("{name} passes on the {place}"),
            Err(failure) if failure.reason().is_none() => return Err(failure.into()),
            Err(failure) => {
                println!("{name} fails on the {place}\n{failure}");
                println!("Its task is at the top of {}", exercise.path(version));
                return Ok(false);
            }
        }
    }
    Ok(true)
}
