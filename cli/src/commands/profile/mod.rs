//! `qgemm profile`: what a kernel asks of the hardware, line by line.

mod html;
mod pictures;
mod report;
mod roofline;
mod text;

use std::path::{Path, PathBuf};

use anyhow::Result;
use qgemm::Device;
use qgemm::workload::median_time;

use self::report::{Launch, Measured, Report};
use crate::console::Console;
use crate::device::DeviceChoice;
use crate::files::output::Output;
use crate::subject::{Inputs, Name, Subject};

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
}

/// Counts on the simulator, and measures on the GPU if the device is one.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let subject = Subject::new(args.kernel, &args.inputs)?;
    let page = args.html.as_ref().map(|path| Output::new(path, &[] as &[&Path])).transpose()?;
    let (device, tier) = device.open_for_kernels()?;
    let gpu = device.info().gpu.is_some().then_some(&device);

    let launches = subject.profile(tier)?.into_iter().map(|profile| {
        let occupancy = gpu.map(|gpu| gpu.occupancy(&profile.kernel, &profile.config));
        Ok(Launch::new(&profile, occupancy.transpose()?))
    });
    let launches = launches.collect::<Result<_>>()?;
    let measured = gpu.map(|gpu| measure(&subject, gpu)).transpose()?;
    let report = Report::new(&subject, tier, launches, measured);
    if let Some(page) = page {
        page.write(|file| write!(file, "{}", html::Page(&report)))?;
    }
    console.print(&report)
}

fn measure(subject: &Subject, gpu: &Device) -> Result<Measured> {
    /// Enough that the cost of starting a graph is lost among them.
    const CALLS: usize = 32;
    let graph = subject.record(gpu, CALLS)?;
    let microseconds = median_time(|| graph.time())?.as_secs_f64() * 1e6 / CALLS as f64;
    Ok(Measured { device: gpu.info().to_string(), microseconds })
}
