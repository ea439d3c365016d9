use simt::sim::FaultKind;
use simt::{GlobalMut, LaunchConfig, kernel, thread};

use super::*;
use crate::failure::{Failure, Outcome};
use crate::trial::Trial;

/// What an exercise's solution gives under its own check, and under the budgets of the next rung.
#[test]
fn every_solution_passes_and_is_not_enough_for_the_next_rung() -> Result<()> {
    let devices = Devices::open()?;
    // The two ladders of f16 products have the same cases.
    let ladder = |exercise: &Exercise| exercise.ladder.replace("by_maps", "by_views");
    let mut rungs = 0;
    for (number, exercise) in EXERCISES.iter().enumerate() {
        let mut trial = devices.trial(&devices.simulator);
        exercise.run(Version::Solution, &mut trial).with_context(|| exercise.name())?;
        if let Some(next) =
            EXERCISES[number + 1..].iter().find(|next| ladder(next) == ladder(exercise))
        {
            let outcome = trial.within(next.budgets);
            assert!(
                matches!(outcome, Err(Failure::OverBudget(_))),
                "{} passes as {}",
                exercise.name(),
                next.name()
            );
            rungs += 1;
        }
        if let Some(gpu) =
            devices.gpu.as_ref().filter(|gpu| gpu.info().tier >= Some((exercise.tier)()))
        {
            exercise
                .run(Version::Solution, &mut devices.trial(gpu))
                .with_context(|| exercise.name())?;
        }
    }
    assert!(rungs >= 19, "only {rungs} exercises follow another");
    Ok(())
}

#[test]
#[ignore = "it fails once you have solved an exercise"]
fn every_starting_point_gives_a_wrong_result() -> Result<()> {
    let devices = Devices::open()?;
    for exercise in EXERCISES {
        let outcome = exercise.run(Version::Start, &mut devices.trial(&devices.simulator));
        assert!(matches!(outcome, Err(Failure::Wrong(_))), "{}: {outcome:?}", exercise.name());
    }
    Ok(())
}

#[test]
fn every_exercise_has_three_hints() {
    for exercise in EXERCISES {
        assert_eq!(exercise.hints().len(), 3, "{}", exercise.name());
    }
}

#[test]
fn names_are_looked_up() -> Result<()> {
    assert_eq!(named("vector_add")?.name(), "vector-add");
    assert!(named("vector").is_err_and(|error| error.to_string().contains("lists them")));
    Ok(())
}

#[test]
fn a_pass_is_remembered_until_the_kernel_changes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (progress, first) = (Progress::in_folder(folder.path().into())?, &EXERCISES[0]);
    progress.record(first, true)?;
    assert_eq!(progress.next().map(Exercise::name), Some(EXERCISES[1].name()));
    assert_eq!(progress.after(&EXERCISES[5]).map(Exercise::name), Some(EXERCISES[6].name()));
    assert!(progress.table().contains("passed 1 of"));
    assert!(!progress.has_passed(&Exercise { start_source: "an edit", ..*first }));
    progress.record(first, false)?;
    assert!(!progress.has_passed(first));
    Ok(())
}

/// Launches a kernel that should number the 2 rows of 40 of its output.
fn try_numbering(kernel: simt::Kernel<(GlobalMut<u32>,)>, config: LaunchConfig) -> Outcome {
    let mut trial = Trial::new(&Devices::open()?.simulator, false);
    let y = trial.output("y", [2, 40])?;
    trial.launch(kernel, config, (y,))?;
    trial.expect::<u32>("y", |i| i as f64, 0.0)
}

#[kernel]
fn wrong_in_one_lane(y: GlobalMut<u32>) {
    let i = thread::index_1d() as u32;
    if i < 78 {
        y.store(i, if i == 75 { 0 } else { i });
    }
}

#[test]
fn a_wrong_result_is_drawn_and_names_its_thread() {
    let text =
        try_numbering(wrong_in_one_lane(), LaunchConfig::new(2, 40)).unwrap_err().to_string();
    for part in [
        "y[1, 35] is 0, but should be 75 (3 of 80",
        "Thread 35 of block 1",
        "...x..??\n",
        "warp 1  ...x..--",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn runaways_are_stopped() {
    #[kernel]
    fn endless(y: GlobalMut<u32>) {
        loop {
            y.store(0_u32, 0);
        }
    }

    let outcome = try_numbering(endless(), LaunchConfig::new(1, 1));
    let Err(Failure::Device(launch::Error::Fault(fault))) = outcome else { panic!("{outcome:?}") };
    assert_eq!(
        (fault.kind, fault.location.map(|at| at.file())),
        (FaultKind::Endless, Some(file!()))
    );
    let outcome = try_numbering(wrong_in_one_lane(), LaunchConfig::new(1 << 30, 1024));
    assert!(matches!(outcome, Err(Failure::TooManyThreads(_))), "{outcome:?}");
    let outcome = try_numbering(wrong_in_one_lane(), LaunchConfig::new(1, 5000));
    assert!(matches!(outcome, Err(Failure::BadLaunch(_))), "{outcome:?}");
}

/// The watchdog ends its process, so this test runs itself in another.
#[test]
#[cfg(unix)]
fn the_watchdog_ends_a_hang_or_an_overflow() -> Result<()> {
    const MISTAKE: &str = "EXERCISES_TEST_MISTAKE";
    const FIRST_LINE: u32 = line!();
    #[kernel]
    fn hanging(_: GlobalMut<u32>) {
        while std::hint::black_box(true) {}
    }
    const LAST_LINE: u32 = line!();
    #[kernel]
    fn overflowing(_: GlobalMut<u32>) {
        std::hint::black_box(&mut [0_u8; 1 << 30]);
    }

    if let Ok(mistake) = std::env::var(MISTAKE) {
        let mut trial = Trial::new(&Devices::open()?.simulator, true);
        let (kernel, y) =
            (if mistake == "hang" { hanging() } else { overflowing() }, trial.output("y", [1, 1])?);
        return Ok(trial.launch(kernel, LaunchConfig::new(1, 1), (y,))?);
    }
    let said_of = |mistake: &str| {
        let mut child = std::process::Command::new(std::env::current_exe()?);
        let output =
            child.args(["the_watchdog_ends", "--nocapture"]).env(MISTAKE, mistake).output()?;
        assert!(!output.status.success());
        anyhow::Ok(String::from_utf8(output.stdout)?)
    };
    let (hang, overflow) = (said_of("hang")?, said_of("overflow")?);
    let names_a_line =
        (FIRST_LINE..LAST_LINE).any(|line| hang.contains(&format!("tests.rs:{line}")));
    assert!(hang.contains("never ends?") && names_a_line, "{hang}");
    // A function takes its stack before its first line.
    assert!(overflow.contains("`overflowing` has run out of stack"), "{overflow}");
    Ok(())
}
