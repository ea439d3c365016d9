//! An exercise: its two kernels, its check, and the words that go with them.

use simt::Tier;

use crate::COMMAND;
use crate::budget::Budget;
use crate::failure::Outcome;
use crate::trial::Trial;

/// Which of an exercise's two kernels.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    /// The one that the learner edits.
    Start,
    Solution,
}

pub struct Exercise {
    /// The name of its files and of its kernel.
    pub module: &'static str,
    pub chapter: u32,
    pub topic: &'static str,
    /// The lowest tier that has its instructions.
    pub tier: fn() -> Tier,
    /// The name of its check. Exercises that share one are a ladder, and differ in their budgets.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests ask"))]
    pub ladder: &'static str,
    /// Launches a version on each of the check's cases, and judges its results.
    pub run_cases: fn(&mut Trial, Version) -> Outcome,
    /// What the last of those launches may ask of the hardware.
    pub budgets: &'static [Budget],
    pub start_source: &'static str,
    pub solution_source: &'static str,
    /// Three paragraphs.
    pub hints: &'static str,
}

/// The comment that a file begins with, as plain lines.
fn opening_comment(source: &str) -> String {
    let comment = source.lines().map_while(|line| line.strip_prefix("//!"));
    String::from_iter(comment.flat_map(|line| [line.trim_start(), "\n"]))
}

impl Exercise {
    pub fn name(&self) -> String {
        self.module.replace('_', "-")
    }

    pub fn path(&self, version: Version) -> String {
        let folder = match version {
            Version::Start => "start",
            Version::Solution => "solution",
        };
        format!("book/exercises/kernels/src/{folder}/{}.rs", self.module)
    }

    pub fn run(&self, version: Version, trial: &mut Trial) -> Outcome {
        (self.run_cases)(trial, version)?;
        trial.within(self.budgets)
    }

    pub fn task(&self) -> String {
        opening_comment(self.start_source)
    }

    pub fn hints(&self) -> Vec<&'static str> {
        self.hints.trim().split("\n\n").collect()
    }

    pub fn print_hints(&self, count: usize) {
        const TITLES: [&str; 3] = ["the idea", "the index arithmetic", "the outline"];
        for (title, hint) in TITLES.iter().zip(self.hints()).take(count) {
            println!("A hint at {title}:\n{hint}\n");
        }
        match TITLES.get(count) {
            Some(title) => println!("For {title}: {COMMAND} {} --hint {}", self.name(), count + 1),
            None => println!("For the solution: {COMMAND} {} --explain", self.name()),
        }
    }

    /// What to take from it, for someone who has passed.
    pub fn print_lesson(&self) {
        let (lesson, name) = (opening_comment(self.solution_source), self.name());
        println!("\nAbout the book's solution, which `{name} --explain` shows:\n{lesson}");
    }

    pub fn print_solution(&self) {
        let code = self.solution_source.lines().skip_while(|line| line.starts_with("//!"));
        code.skip(1).for_each(|line| println!("{line}"));
        print!("\n{}", opening_comment(self.solution_source));
    }
}
