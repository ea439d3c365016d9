//! Running an exercise, and telling the learner how it went.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, bail};
use launch::{Device, DeviceSpec, Profiler};
use simt::Tier;

use crate::COMMAND;
use crate::exercise::{Exercise, Version};
use crate::failure::Failure;
use crate::trial::Trial;

pub struct Devices {
    pub simulator: Device,
    /// Unless there is none, or `QGEMM_DEVICE` names another device.
    pub gpu: Option<Device>,
    has_a_watchdog: bool,
}

impl Devices {
    pub fn open() -> launch::Result<Self> {
        let gpu = Device::simulator_and_gpu(&exercise_kernels::PTX)?.into_iter().nth(1);
        let simulator = Device::open_with_tier(DeviceSpec::Sim, Tier::Sm90a)?;
        Ok(Self { simulator, gpu, has_a_watchdog: false })
    }

    /// Has a simulated launch that hangs end the whole program.
    pub fn with_a_watchdog(self) -> Self {
        Self { has_a_watchdog: true, ..self }
    }

    pub fn trial(&self, device: &Device) -> Trial {
        Trial::new(device, self.has_a_watchdog)
    }
}

/// Prints the verdict of each device, and returns whether the kernel passed.
pub fn check(exercise: &Exercise, version: Version, devices: &Devices) -> Result<bool> {
    let name = exercise.name();
    for (device, place) in [(Some(&devices.simulator), "simulator"), (devices.gpu.as_ref(), "GPU")]
    {
        let Some(device) = device else { continue };
        if device.info().tier < Some((exercise.tier)()) {
            println!("{name} needs {}, which the {place} doesn't run", (exercise.tier)());
            continue;
        }
        let mut trial = devices.trial(device);
        let outcome = exercise.run(version, &mut trial);
        let case =
            if trial.case.is_empty() { String::new() } else { format!(", with {}", trial.case) };
        match outcome {
            Ok(()) => match trial.time()? {
                Some(time) => println!("{name} passes on the {place}, and takes {time:.1?}{case}"),
                None => println!("{name} passes on the {place}"),
            },
            Err(failure) if !failure.is_the_learners() => return Err(failure.into()),
            Err(failure) => {
                println!("{name} fails on the {place}{case}\n{}\n", failure.to_string().trim_end());
                println!(
                    "Its task is at the top of {}:\n{}",
                    exercise.path(version),
                    exercise.task()
                );
                println!(
                    "Chapter {} teaches it. For a hint: {COMMAND} {name} --hint",
                    exercise.chapter
                );
                if matches!(failure, Failure::OverBudget(_)) {
                    println!("To see what it does: {COMMAND} {name} --profile");
                }
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Prints the profile of the last launch that the check got to, and writes its page into `folder`.
pub fn profile(
    exercise: &Exercise,
    version: Version,
    devices: &Devices,
    folder: &Path,
) -> Result<()> {
    let (name, mut trial) = (exercise.name(), devices.trial(&devices.simulator));
    let outcome = (exercise.run_cases)(&mut trial, version);
    let Some(profile) = trial.profile.take() else {
        outcome?;
        bail!("{name} launches nothing");
    };
    let report = Profiler::new(&name).inputs(&trial.case).report(Tier::Sm90a, &[profile]);
    print!("{report}");
    if outcome.is_err() {
        println!("\nThe results of this launch are wrong; without --profile you will see how.");
    }
    let page = folder.join(format!("{name}.html"));
    fs::write(&page, report.page()).with_context(|| format!("can't write {}", page.display()))?;
    println!("\nThe same with pictures is in {}", page.display());
    if io::stdout().is_terminal() && open::that_detached(&page).is_err() {
        println!("Open it in a browser.");
    }
    Ok(())
}
