//! `qgemm devices`: where this machine can compute.

use std::fmt;

use anyhow::Result;
use qgemm::{Device, DeviceSpec, GpuInfo, Tier};
use serde::Serialize;

use crate::console::Console;
use crate::table::Align::Left;
use crate::table::Table;
use crate::text::{binary_size, printable};

/// Lists the GPUs or why there are none, and the devices that need no GPU.
pub fn run(console: Console) -> Result<()> {
    let sim_tier = tier_of(DeviceSpec::Sim)?;
    let (gpus, no_gpu_reason) = match Device::gpus() {
        Ok(gpus) if gpus.is_empty() => (gpus, Some("the NVIDIA driver finds no GPU".to_owned())),
        Ok(gpus) => (gpus, None),
        Err(error) => (Vec::new(), Some(error.to_string())),
    };
    let gpus = gpus.into_iter().map(Gpu::of).collect();
    let auto = Device::open(DeviceSpec::Auto)?.info().spec.to_string();
    console.print(&Report { gpus, no_gpu_reason, sim_tier, auto })
}

/// Opening a device is the one sure way to learn whether it works, and with which kernels.
fn tier_of(spec: DeviceSpec) -> Result<Option<&'static str>> {
    Ok(Device::open(spec)?.info().tier.map(Tier::name))
}

#[derive(Serialize)]
struct Report {
    gpus: Vec<Gpu>,
    no_gpu_reason: Option<String>,
    sim_tier: Option<&'static str>,
    auto: String,
}

#[derive(Serialize)]
struct Gpu {
    device: String,
    name: String,
    capability: String,
    multiprocessors: u32,
    memory_bytes: u64,
    driver: String,
    tier: Option<&'static str>,
    unusable_reason: Option<String>,
}

impl Gpu {
    fn of(info: GpuInfo) -> Self {
        let version = |(major, minor)| format!("{major}.{minor}");
        let spec = DeviceSpec::Gpu(info.number);
        let (tier, unusable_reason) = match tier_of(spec) {
            Ok(tier) => (tier, None),
            Err(error) => (None, Some(error.to_string())),
        };
        Self {
            device: spec.to_string(),
            name: info.name,
            capability: version(info.capability),
            multiprocessors: info.multiprocessors,
            memory_bytes: info.memory_bytes as u64,
            driver: version(info.driver_version),
            tier,
            unusable_reason,
        }
    }

    fn description(&self) -> String {
        let Self { name, capability, multiprocessors, driver, .. } = self;
        let memory = binary_size(self.memory_bytes);
        format!(
            "{name}: compute capability {capability}, {multiprocessors} SMs, {memory}, \
             driver for CUDA {driver}"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([("device", Left), ("kernels", Left), ("what it is", Left)]);
        let cell = |tier: Option<&'static str>| tier.unwrap_or("none");
        for gpu in &self.gpus {
            table.push([&gpu.device, &cell(gpu.tier), &gpu.description()]);
        }
        let sim = "the same kernels, on a GPU that the CPU simulates and checks";
        table.push([&DeviceSpec::Sim, &cell(self.sim_tier), &sim]);
        table.push([&DeviceSpec::Cpu, &cell(None), &"the reference implementation"]);
        writeln!(f, "{table}")?;

        if let Some(reason) = &self.no_gpu_reason {
            writeln!(f, "{}", printable(reason))?;
        }
        for Gpu { device, unusable_reason, .. } in &self.gpus {
            if let Some(reason) = unusable_reason {
                writeln!(f, "{device}: {}", printable(reason))?;
            }
        }
        writeln!(f, "auto picks {}", self.auto)
    }
}
