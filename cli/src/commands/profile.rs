//! `qgemm profile`: what a kernel asks of the hardware, line by line.

use std::path::{Path, PathBuf};

use anyhow::Result;
use launch::Profiler;
use workload::kernel_source;

use crate::console::{Console, progress_bar};
use crate::device::DeviceChoice;
use crate::files::output::Output;
use crate::problem::{Inputs, Name, Problem};

/// The arguments of `qgemm profile`.
#[derive(clap::Args)]
pub struct Args {
    /// A kernel that `qgemm kernels` lists, or an operator such as rms-norm
    kernel: Name,

    #[command(flatten)]
    inputs: Inputs,

    /// Also write a page with the annotated source, and pictures of its accesses
    #[arg(long, value_name = "PAGE.html")]
    html: Option<PathBuf>,

    /// With --json, also list each request of the first block, with the address of each lane
    #[arg(long)]
    trace: bool,
}

/// Counts on the simulator, and measures on the GPU if the device is one.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let problem = Problem::new(args.kernel, &args.inputs)?;
    let page = args.html.as_ref().map(|path| Output::new(path, &[] as &[&Path])).transpose()?;
    problem.check_simulation_is_short()?;
    let (device, _) = device.open_for_kernels()?;

    let bar = progress_bar(0);
    let profiler = Profiler::new(problem.name.as_str());
    let report = if args.trace { profiler.trace() } else { profiler }
        .inputs(&problem.describe())
        .operations(problem.useful_operations())
        .sources(kernel_source)
        .on_progress(move |ended, blocks| {
            bar.set_length(blocks);
            bar.set_position(ended);
        })
        .run(device.as_ref(), |stream| problem.call(stream))?;
    if let Some(page) = page {
        page.write(|file| file.write_all(report.page().as_bytes()))?;
    }
    console.print(&report)
}
