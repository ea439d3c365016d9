use super::*;

#[test]
fn every_solution_passes() -> Result<()> {
    let (simulator, gpu) = devices()?;
    for exercise in EXERCISES {
        assert!(attempt(exercise, Version::Solution, &simulator, gpu.as_ref())?);
    }
    Ok(())
}

#[test]
#[ignore = "it fails once you have solved an exercise"]
fn every_starting_point_has_its_flaw() -> Result<()> {
    let (simulator, _) = devices()?;
    for exercise in EXERCISES {
        let outcome = exercise.run(Version::Start, &simulator);
        let reason = outcome.as_ref().err().and_then(|failure| failure.reason());
        assert_eq!(reason, Some(exercise.flaw), "{}: {outcome:?}", exercise.name());
    }
    Ok(())
}

#[test]
fn names_are_looked_up() -> Result<()> {
    assert_eq!(named("vector_add")?[0].name(), "vector-add");
    assert_eq!(named("all")?.len(), EXERCISES.len());
    assert!(named("vector").is_err_and(|error| error.to_string().contains("lists them")));
    Ok(())
}
