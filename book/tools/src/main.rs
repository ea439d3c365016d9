//! What the book needs beyond mdBook.

mod commands;
mod exercise;
mod figures;
mod links;
mod markdown;
mod preprocess;
mod tables;

use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Builds and checks qgemm's book.
#[derive(Parser)]
#[command(name = "cargo run -p qgemm-book --")]
enum Task {
    /// Turns formulas into MathML and figures into HTML; mdBook calls this
    Preprocess {
        #[command(subcommand)]
        question: Option<Question>,
    },
    /// Rewrites the tables of figures from benches/results/h100.csv
    Tables {
        /// Change nothing, and fail if a table is out of date
        #[arg(long)]
        check: bool,
    },
    /// Runs the kernels that figures are drawn from, and rewrites book/traces.json
    Traces {
        /// Change nothing, and fail if the file is out of date
        #[arg(long)]
        check: bool,
    },
    /// Checks each link and anchor of the built book, and of the README
    Links,
    /// Runs each command of the `console` blocks, and checks what it prints
    Commands {
        /// Only those of these pages
        pages: Vec<PathBuf>,
    },
}

#[derive(Subcommand)]
enum Question {
    /// Whether it works with a renderer
    Supports { renderer: String },
}

fn main() -> Result<()> {
    let task = Task::parse();
    env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."))?;
    match task {
        Task::Preprocess { question: Some(_) } => Ok(()),
        Task::Preprocess { question: None } => preprocess::run(io::stdin().lock(), io::stdout()),
        Task::Tables { check } => tables::update(check),
        Task::Traces { check } => figures::trace::update(check),
        Task::Links => links::check(Path::new("book/build"), Path::new("README.md")),
        Task::Commands { pages } if pages.is_empty() => commands::run(&markdown::chapters()?),
        Task::Commands { pages } => commands::run(&pages),
    }
}
