//! One suite for all devices: the CPU reference, and each tier on the simulator and on the GPU.
//!
//! Without a GPU its cases show as ignored, unless `QGEMM_DEVICE=gpu` demands one. `QGEMM_ARCH` keeps
//! to one tier. Cases are named `DEVICE::TIER::MODULE::CASE`, so `-- gpu::` picks the GPU's.

mod accuracy;
mod api;
mod atomics;
mod attention;
mod batched;
mod chain;
mod decoding;
mod experts;
mod fused;
mod gptq;
mod huge;
mod marlin;
mod matmul;
mod op_graph;
mod oracle;
mod own_stream;
mod primitives;
mod quant;
mod recurrent;
mod repacking;
mod rowwise;
mod rungs;
mod sgemm;
mod streams;
mod tensor_cores;
mod transformer;
mod views;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use qgemm::{Device, DeviceSpec, Tier};

/// Which devices a case makes sense on.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Everywhere,
    Kernels,
    Simulator,
    Gpu,
    LargeGpu,
}

struct Case {
    module: &'static str,
    name: &'static str,
    scope: Scope,
    run: fn(&Device) -> Result<()>,
}

/// Lists a module's cases as `CASES`.
macro_rules! cases {
    ($($scope:ident: $($name:ident),+;)+) => {
        pub const CASES: &[$crate::Case] = &[$($(
            $crate::Case { module: module_path!(), name: stringify!($name), scope: $crate::Scope::$scope, run: $name },
        )+)+];
    };
}

use cases;

/// The tool that `.ci/sanitize` runs the suite under, if any.
fn sanitizer() -> Option<String> {
    env::var("SUITE_SANITIZER").ok()
}

fn is_under_racecheck() -> bool {
    sanitizer().as_deref() == Some("racecheck")
}

/// Whether a case can afford more repeats than the simulator gets.
fn is_fast(device: &Device) -> bool {
    device.info().gpu.is_some() && sanitizer().is_none()
}

/// Whether to run the shapes that fill a whole card. They test how work is shared out, which all tiers do alike,
/// so the simulator runs them only in the tier that has every kernel.
fn runs_large_shapes(device: &Device) -> bool {
    device.info().gpu.is_some() || device.info().tier == Some(Tier::Sm90a)
}

fn main() -> Result<ExitCode> {
    if let Ok(target) = env::var(primitives::GREETING_DEVICE) {
        return primitives::greet_from(&Device::open(target.parse()?)?).map(|()| ExitCode::SUCCESS);
    }
    let (gpu, demanded) = match DeviceSpec::from_env()? {
        gpu @ DeviceSpec::Gpu(_) => (gpu, true),
        _ => (DeviceSpec::Gpu(0), false),
    };
    let forced = env::var_os("QGEMM_ARCH").and(Device::open(DeviceSpec::Sim)?.info().tier);
    let no_gpu_at_all = Device::open(gpu).is_err();

    let mut trials = trials_for("cpu", Device::open(DeviceSpec::Cpu), false);
    for &tier in Tier::ALL.iter().filter(|&&tier| forced.is_none_or(|forced| forced == tier)) {
        trials.extend(trials_for(
            &format!("sim::{tier}"),
            Device::open_with_tier(DeviceSpec::Sim, tier),
            false,
        ));
        // Even a demanded GPU need not run every tier.
        trials.extend(trials_for(
            &format!("gpu::{tier}"),
            Device::open_with_tier(gpu, tier),
            !(demanded && no_gpu_at_all),
        ));
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn trials_for(prefix: &str, device: qgemm::Result<Device>, may_be_missing: bool) -> Vec<Trial> {
    let device = device.map_err(|error| error.to_string());
    let memory = device
        .as_ref()
        .ok()
        .and_then(|device| device.info().gpu.as_ref())
        .map(|gpu| gpu.memory_bytes);
    let all = [
        primitives::CASES,
        atomics::CASES,
        tensor_cores::CASES,
        quant::CASES,
        matmul::CASES,
        accuracy::CASES,
        repacking::CASES,
        chain::CASES,
        fused::CASES,
        batched::CASES,
        marlin::CASES,
        gptq::CASES,
        sgemm::CASES,
        rungs::CASES,
        attention::CASES,
        attention::caches::CASES,
        op_graph::CASES,
        decoding::CASES,
        recurrent::CASES,
        api::CASES,
        own_stream::CASES,
        streams::CASES,
        views::CASES,
        huge::CASES,
    ]
    .into_iter()
    .chain(rowwise::CASES.iter().copied())
    .chain(experts::CASES.iter().copied())
    .chain(transformer::CASES)
    .flatten();
    let applies = |case: &&Case| match case.scope {
        Scope::Everywhere => true,
        Scope::Kernels => prefix != "cpu",
        Scope::Simulator => prefix.starts_with("sim"),
        Scope::Gpu | Scope::LargeGpu => prefix.starts_with("gpu"),
    };
    let trial = |case: &Case| {
        let too_small = case.scope == Scope::LargeGpu
            && memory.is_some_and(|bytes| bytes < huge::NEEDED_MEMORY);
        let ignored = too_small || device.is_err() && may_be_missing;
        // One word then skips all that are slowest under a sanitizer.
        let is_unmarked = case.scope == Scope::LargeGpu && !case.module.ends_with("huge");
        let mark = if is_unmarked { "huge::" } else { "" };
        let (name, run, device) = (
            format!("{}::{mark}{}", case.module.replace("suite", prefix), case.name),
            case.run,
            device.clone(),
        );
        Trial::test(name, move || run(&device?).map_err(|error| format!("{error:#}").into()))
            .with_ignored_flag(ignored)
    };
    all.filter(applies).map(trial).collect()
}
