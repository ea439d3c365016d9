//! Which exercises the learner has passed.
//!
//! A pass is kept as a copy of the kernel that passed, so an edit undoes it. The copies lie in cargo's
//! `target` folder, and `next` or `all` makes them again if that is deleted.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::COMMAND;
use crate::catalogue::EXERCISES;
use crate::exercise::Exercise;

pub struct Progress {
    folder: PathBuf,
}

impl Progress {
    pub fn beside_this_program() -> Result<Self> {
        Self::in_folder(env::current_exe()?.with_file_name("course"))
    }

    pub fn in_folder(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder).with_context(|| format!("can't make {}", folder.display()))?;
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn mark(&self, exercise: &Exercise) -> PathBuf {
        self.folder.join(exercise.module).with_extension("passed")
    }

    pub fn has_passed(&self, exercise: &Exercise) -> bool {
        fs::read_to_string(self.mark(exercise)).is_ok_and(|source| source == exercise.start_source)
    }

    pub fn record(&self, exercise: &Exercise, passes: bool) -> Result<()> {
        let (mark, source) = (self.mark(exercise), if passes { exercise.start_source } else { "" });
        fs::write(&mark, source).with_context(|| format!("can't write {}", mark.display()))
    }

    pub fn next(&self) -> Option<&'static Exercise> {
        EXERCISES.iter().find(|exercise| !self.has_passed(exercise))
    }

    /// The next one to pass after `passed`, for a learner who has started further on.
    pub fn after(&self, passed: &Exercise) -> Option<&'static Exercise> {
        let mut later =
            EXERCISES.iter().skip_while(|exercise| exercise.module != passed.module).skip(1);
        later.find(|exercise| !self.has_passed(exercise)).or_else(|| self.next())
    }

    pub fn table(&self) -> String {
        let mut table = String::from("passed  chapter  exercise          about\n");
        for exercise in EXERCISES {
            let mark = if self.has_passed(exercise) { "yes" } else { "" };
            table += &format!(
                "{mark:6}  {:7}  {:18}{}\n",
                exercise.chapter,
                exercise.name(),
                exercise.topic
            );
        }
        let passed = EXERCISES.iter().filter(|exercise| self.has_passed(exercise)).count();
        table += &format!("\nYou have passed {passed} of {}.", EXERCISES.len());
        table.extend(
            self.next()
                .map(|next| format!(" To go on with {}: {COMMAND} next --watch", next.name())),
        );
        table + "\n"
    }
}
