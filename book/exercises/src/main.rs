//! Runs the tutorial's exercises on the simulator, and then on the GPU if there is one.

mod attempt;
mod budget;
mod cargo;
mod catalogue;
mod checks;
mod exercise;
mod failure;
mod maps;
mod progress;
mod score;
#[cfg(test)]
mod tests;
mod trial;
mod watch;
mod watchdog;

/// What `#[kernel]` looks for, in the kernels of the tests.
#[cfg(test)]
use exercise_kernels::PTX;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use crate::attempt::Devices;
use crate::catalogue::EXERCISES;
use crate::exercise::{Exercise, Version};
use crate::progress::Progress;

/// What the book tells its reader to type before any argument.
const COMMAND: &str = "cargo run -p exercises --";

/// Checks your kernel for an exercise. Without a name, lists the exercises and your progress.
#[derive(Parser)]
#[command(name = COMMAND, bin_name = COMMAND)]
struct Options {
    /// An exercise; `next` for the first that you haven't passed; or `all`
    name: Option<String>,

    /// Check again each time that you save a file
    #[arg(long, requires = "name", conflicts_with_all = ["hint", "explain"])]
    watch: bool,

    /// Show so many of the three hints: the idea, the index arithmetic, and the outline
    #[arg(long, value_name = "COUNT", num_args = 0..=1, default_missing_value = "1", requires = "name",
          value_parser = clap::value_parser!(u8).range(1..=3), group = "task")]
    hint: Option<u8>,

    /// Show the solution, and why it is as it is
    #[arg(long, requires = "name", group = "task")]
    explain: bool,

    /// Print what each line of the kernel asks of the hardware, and open that as a page
    #[arg(long, requires = "name", group = "task")]
    profile: bool,

    /// Compare `fast-gemv` with the kernel that qgemm ships
    #[arg(long, requires = "name", group = "task")]
    score: bool,

    /// Run the solution instead of your kernel
    #[arg(long, requires = "name")]
    solution: bool,
}

fn main() -> ExitCode {
    // SAFETY: no other thread runs yet. With this, a pipe into `head` ends the program without a panic.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL)
    };
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Returns whether all that was checked has passed.
fn run(options: &Options) -> Result<bool> {
    let progress = Progress::beside_this_program()?;
    let Some(name) = options.name.as_deref() else {
        print!("{}", progress.table());
        return Ok(true);
    };
    if options.watch {
        match watch::run()? {}
    }
    let version = if options.solution { Version::Solution } else { Version::Start };
    let devices = Devices::open()?.with_a_watchdog();
    let check = |exercise: &Exercise| {
        let passes = attempt::check(exercise, version, &devices)?;
        if version == Version::Start {
            progress.record(exercise, passes)?;
        }
        anyhow::Ok(passes)
    };

    let has_a_task = options.hint.is_some() || options.explain || options.profile || options.score;
    let exercise = match name {
        "all" if has_a_task => bail!("name one exercise for that"),
        "all" => {
            return EXERCISES.iter().try_fold(true, |all, exercise| Ok(check(exercise)? && all));
        }
        "next" if has_a_task => progress.next().context("you have passed every exercise")?,
        "next" => {
            for exercise in EXERCISES.iter().filter(|exercise| !progress.has_passed(exercise)) {
                if !check(exercise)? {
                    return Ok(false);
                }
                exercise.print_lesson();
            }
            println!("You have passed all {} exercises.", EXERCISES.len());
            return Ok(true);
        }
        name => named(name)?,
    };

    if let Some(count) = options.hint {
        exercise.print_hints(count.into());
    } else if options.explain {
        exercise.print_solution();
    } else if options.profile {
        attempt::profile(exercise, version, &devices, progress.folder())?;
    } else if !check(exercise)? {
        return Ok(false);
    } else if options.score {
        ensure!(exercise.name() == score::EXERCISE, "only {} has a score", score::EXERCISE);
        score::print(version, devices.gpu.as_ref().unwrap_or(&devices.simulator))?;
    } else if version == Version::Start {
        exercise.print_lesson();
        progress
            .after(exercise)
            .inspect(|next| println!("Next is {}, of chapter {}.", next.name(), next.chapter));
    }
    Ok(true)
}

fn named(name: &str) -> Result<&'static Exercise> {
    let exercise = EXERCISES.iter().find(|exercise| exercise.name() == name.replace('_', "-"));
    exercise.with_context(|| {
        format!("no exercise is called {name:?}; `cargo run -p exercises` lists them")
    })
}
