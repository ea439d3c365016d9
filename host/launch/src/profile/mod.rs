//! What a kernel asks of the hardware, line by line, and how long a GPU takes over it.

mod html;
mod pictures;
mod report;
mod roofline;
mod text;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fmt, fs};

pub use report::Report;
use report::{Launch, Measured};
use roofline::Roofline;
use simt::Tier;
use simt::sim::{Profile, ProfileOptions, Watcher};

use crate::{Device, DeviceSpec, Error, Graph};

/// Profiles the kernels that `record` launches, on the device that `QGEMM_DEVICE` names.
///
/// The counts come from the simulator, and the time from a GPU if the device is one. `record` is called for
/// each of the two, as in a [capture](Device::capture): it makes its buffers and launches, and reads nothing
/// back. [`Profiler`] has more settings.
///
/// ```
/// # use simt::{GlobalMut, LaunchConfig, kernel, thread};
/// # static PTX: simt::Ptx = simt::generated::ptx(&[], &[], "");
/// #[kernel]
/// fn scatter(output: GlobalMut<u32>) {
///     output.store(8 * thread::index_1d(), 1);
/// }
///
/// # fn main() -> launch::Result<()> {
/// # // SAFETY: no other thread runs yet.
/// # unsafe { std::env::set_var("QGEMM_DEVICE", "sim") };
/// let report = launch::profile("scatter", |device| {
///     let mut output = device.zeros(256)?;
///     // SAFETY: the last thread writes element 248.
///     unsafe { device.launch(scatter(), LaunchConfig::new(1, 32), (output.global_mut(),)) }
/// })?;
/// assert!(report.to_string().contains("32 sectors for 4 needed"));
/// # Ok(())
/// # }
/// ```
pub fn profile<E: From<Error> + fmt::Display>(
    name: &str,
    record: impl Fn(&Device) -> Result<(), E>,
) -> Result<Report, E> {
    Profiler::new(name).run(&Device::from_env()?, record)
}

/// A file of kernels, to be shown beside its counts.
#[derive(Clone, Debug)]
pub struct Source {
    /// What tables call it.
    pub name: &'static str,
    /// All its lines.
    pub text: Cow<'static, str>,
}

/// Finds a file, given the path that the compiler had for it.
type FindSource = fn(&'static str) -> Option<Source>;

/// The settings of a [`profile`].
#[derive(Clone)]
#[must_use]
pub struct Profiler {
    name: String,
    inputs: String,
    operations: Option<u64>,
    find_source: FindSource,
    options: ProfileOptions,
    on_progress: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
}

impl Profiler {
    /// For a report with this title.
    pub fn new(name: &str) -> Self {
        let (name, inputs) = (name.into(), String::new());
        let options = ProfileOptions::default();
        Self {
            name,
            inputs,
            operations: None,
            find_source: read_source,
            options,
            on_progress: None,
        }
    }

    /// Describes the inputs, after the title.
    pub fn inputs(self, description: &str) -> Self {
        Self { inputs: description.into(), ..self }
    }

    /// Gives the multiplications and additions that the formula needs, which places it on the roofline.
    pub fn operations(self, operations: Option<u64>) -> Self {
        Self { operations, ..self }
    }

    /// Takes the kernels' source from `find`, instead of from the project around the current folder.
    pub fn sources(self, find: fn(&'static str) -> Option<Source>) -> Self {
        Self { find_source: find, ..self }
    }

    /// Has the report list each request of the first block, for those who read it as JSON.
    pub fn trace(mut self) -> Self {
        self.options.traces = |block, _| block == 0;
        self
    }

    /// Calls `show` with the number of blocks that have been simulated, and of all, as each ends.
    pub fn on_progress(self, show: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Arc::new(show)), ..self }
    }

    /// Does what [`profile`] does, for `device`.
    ///
    /// Kernels that are past a GPU's tier are still counted, as the first tier that has them, and the
    /// report says why it has no time.
    pub fn run<E: From<Error> + fmt::Display>(
        &self,
        device: &Device,
        record: impl Fn(&Device) -> Result<(), E>,
    ) -> Result<Report, E> {
        let own_tier = device.info().tier.ok_or_else(Error::runs_no_kernels)?;
        let mut gpu = device.info().gpu.is_some().then_some(device);
        let mut not_measured_reason = None;
        let simulated = match Simulated::new(own_tier, &record) {
            Ok(simulated) => simulated,
            Err(refusal) if gpu.take().is_some() => {
                not_measured_reason = Some(format!("{} can't run it: {refusal:#}", device.info()));
                let mut higher = Tier::ALL.iter().filter(|&&tier| tier > own_tier);
                higher.find_map(|&tier| Simulated::new(tier, &record).ok()).ok_or(refusal)?
            }
            Err(refusal) => return Err(refusal),
        };

        let profiles =
            simulated.graph.profile_watched(self.options, self.watcher(simulated.blocks))?;
        let mut report = self.report(simulated.tier, &profiles);
        if let Some(gpu) = gpu {
            for (launch, profile) in report.launches.iter_mut().zip(&profiles) {
                launch.occupancy = Some(gpu.occupancy(&profile.kernel, &profile.config)?);
            }
            report.measured = Some(measure(gpu, &record)?);
        }
        Ok(Report { not_measured_reason, ..report })
    }

    /// The report of launches that have been [profiled](Graph::profile) already, on a simulator of this `tier`.
    pub fn report(&self, tier: Tier, profiles: &[Profile]) -> Report {
        let launches =
            Vec::from_iter(profiles.iter().map(|profile| Launch::new(profile, self.find_source)));
        Report {
            kernel: self.name.clone(),
            inputs: self.inputs.clone(),
            tier,
            roofline: Roofline::new(&launches, self.operations),
            launches,
            measured: None,
            not_measured_reason: None,
        }
    }

    fn watcher(&self, blocks: u64) -> Option<Watcher> {
        let (show, ended) = (self.on_progress.clone()?, AtomicU64::new(0));
        Some(Watcher::new(move || show(ended.fetch_add(1, Ordering::Relaxed) + 1, blocks)))
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Launches that have been recorded on a simulator, and are within its tier's limits.
struct Simulated {
    tier: Tier,
    graph: Graph,
    blocks: u64,
}

impl Simulated {
    fn new<E: From<Error>>(
        tier: Tier,
        record: impl Fn(&Device) -> Result<(), E>,
    ) -> Result<Self, E> {
        let graph = Device::open_with_tier(DeviceSpec::Sim, tier)?.capture(record)?;
        let blocks = graph.launches()?.iter().map(|(_, config)| config.grid.count()).sum();
        Ok(Self { tier, graph, blocks })
    }
}

fn measure<E: From<Error>>(
    gpu: &Device,
    record: impl Fn(&Device) -> Result<(), E>,
) -> Result<Measured, E> {
    let microseconds = gpu.time(record)?.as_secs_f64() * 1e6;
    Ok(Measured { device: gpu.info().to_string(), microseconds })
}

/// The compiler names a file from the root of its workspace, and cargo runs programs at or below that.
fn read_source(path: &'static str) -> Option<Source> {
    let here = env::current_dir().ok()?;
    let text = here.ancestors().find_map(|root| fs::read_to_string(root.join(path)).ok())?;
    Some(Source { name: path, text: text.into() })
}
