//! The `basket` suite: llama.cpp runs models with the shapes and the types that people use, on its CUDA
//! backend and on ours. Together they would take 90 GB, so each is made, timed and deleted in turn.

mod blueprint;
mod families;
mod weights;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use qgemm::Device;
use qgemm::gguf::Gguf;

use self::families::{BASKET, Member};
use crate::llama_bench::{LlamaBench, Task};
use crate::llama_cpp;
use crate::report::{Measurement, Report};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Only the cases whose names have one of these in them, such as llama-1b or serve [default: all]
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    cases: Vec<String>,

    /// Give each model only so many layers
    #[arg(long, value_name = "N")]
    basket_layers: Option<NonZeroUsize>,

    /// Measure nothing, and save the models of those cases in this folder
    #[arg(long, value_name = "DIR", conflicts_with = "suites")]
    pub save_basket: Option<PathBuf>,
}

/// The model that is also timed with long contexts, and as a server runs it.
const SERVED: &str = "llama-8b-q4_k_m";
const DEEP: usize = 32768;
const TASKS: [Task; 9] = [
    Task::PP512,
    Task::TG128,
    Task::Prompt { depth: DEEP },
    Task::Generate { depth: DEEP, cache: "f16" },
    Task::Generate { depth: DEEP, cache: "q8_0" },
    Task::Serve { sequences: 4, depth: 512 },
    Task::Serve { sequences: 16, depth: 512 },
    Task::Serve { sequences: 64, depth: 512 },
    Task::Serve { sequences: 4, depth: 8192 },
];

fn case_name(member: &Member, task: Task) -> String {
    format!("{} {}", member.name, task.name())
}

impl Options {
    /// Each model that has a case which is wanted, with the tasks of those.
    fn wanted(&self) -> Result<Vec<(&'static Member, Vec<Task>)>> {
        let with_tasks = BASKET.iter().map(|member| {
            let is_wanted = |task: &Task| {
                let name = case_name(member, *task);
                self.cases.is_empty() || self.cases.iter().any(|text| name.contains(text))
            };
            let tasks = if member.name == SERVED { &TASKS[..] } else { &TASKS[..2] };
            (member, Vec::from_iter(tasks.iter().copied().filter(is_wanted)))
        });
        let wanted = Vec::from_iter(with_tasks.filter(|(_, tasks)| !tasks.is_empty()));
        let names = Vec::from_iter(BASKET.iter().map(|member| member.name)).join(", ");
        ensure!(
            !wanted.is_empty(),
            "--cases names no case of the basket, whose models are {names}"
        );
        Ok(wanted)
    }

    /// Writes a model to `folder`, with the quantizers of the llama.cpp in `peer`.
    fn write(&self, member: &Member, peer: &Path, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(format!("{}.gguf", member.name));
        let blueprint = member.blueprint(self.basket_layers.map(NonZeroUsize::get));
        weights::write(&blueprint, peer, &path)
            .with_context(|| format!("can't make {}", path.display()))?;
        Ok(path)
    }
}

fn peer_folder(named: Option<&Path>) -> Result<&Path> {
    llama_cpp::folder(named).context("the basket needs llama.cpp")
}

pub fn save(options: &Options, peer: Option<&Path>, folder: &Path) -> Result<()> {
    let peer = peer_folder(peer)?;
    options
        .wanted()?
        .iter()
        .try_for_each(|(member, _)| options.write(member, peer, folder).map(drop))
}

pub fn run(
    device: &Device,
    options: &Options,
    [peer, backend]: [Option<&Path>; 2],
    report: &mut Report,
) -> Result<()> {
    let (peer, folder) = (peer_folder(peer)?, tempfile::tempdir()?);
    let programs = LlamaBench::new(device, peer, backend)?;
    for (member, tasks) in options.wanted()? {
        let path = options.write(member, peer, folder.path())?;
        for task in tasks {
            let (bytes, flops) = task.work_per_token(&Gguf::open(&path)?);
            for &implementation in programs.implementations() {
                let (series, case) = (task.name(), case_name(member, task));
                // One model that doesn't run shouldn't cost the results of all the others.
                match programs.time(implementation, &path, task) {
                    Ok(time) => report.add(Measurement {
                        suite: "basket",
                        series,
                        case,
                        implementation,
                        time,
                        bytes,
                        flops,
                    })?,
                    Err(error) => eprintln!("{case} is left out for {implementation}: {error:#}"),
                }
            }
        }
        fs::remove_file(path)?;
    }
    Ok(())
}
