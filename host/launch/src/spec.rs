//! Naming a device, and describing one.

use std::str::FromStr;
use std::{env, fmt};

use simt::Tier;

use crate::{Error, Result};

/// Which device to open. It parses from, and prints as, `auto`, `gpu`, `gpu:N`, `sim` and `cpu`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceSpec {
    /// The first GPU if it is usable, and otherwise the simulator.
    #[default]
    Auto,
    /// The GPU with this number.
    Gpu(u32),
    /// The kernels, run on a simulator that checks them.
    Sim,
    /// The host's memory, and no kernels: a library runs its plain reference implementations here.
    Cpu,
}

impl DeviceSpec {
    /// What `QGEMM_DEVICE` names, or [`Auto`](Self::Auto) if it is not set.
    pub fn from_env() -> Result<Self> {
        Ok(setting("QGEMM_DEVICE", str::parse)?.unwrap_or_default())
    }
}

impl FromStr for DeviceSpec {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let spec = match name.to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "gpu" => Some(Self::Gpu(0)),
            "sim" => Some(Self::Sim),
            "cpu" => Some(Self::Cpu),
            other => {
                other.strip_prefix("gpu:").and_then(|number| number.parse().ok()).map(Self::Gpu)
            }
        };
        spec.ok_or_else(|| {
            Error::Invalid(format!("{name:?} is not a device; use auto, gpu, gpu:N, sim or cpu"))
        })
    }
}

impl fmt::Display for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Gpu(number) => f.pad(&format!("gpu:{number}")),
            Self::Sim => f.pad("sim"),
            Self::Cpu => f.pad("cpu"),
        }
    }
}

/// The tier that `QGEMM_ARCH` forces, if any.
pub(crate) fn forced_tier() -> Result<Option<Tier>> {
    setting("QGEMM_ARCH", |name| {
        let tier = Tier::ALL.iter().copied().find(|tier| tier.name().eq_ignore_ascii_case(name));
        tier.ok_or_else(|| {
            Error::Invalid(format!("{name:?} is not a tier; use sm_75, sm_80 or sm_90a"))
        })
    })
}

fn setting<T>(variable: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    let value = env::var_os(variable).filter(|value| !value.is_empty());
    let parsed = value.map(|value| parse(&value.to_string_lossy())).transpose();
    parsed.map_err(|error| Error::Invalid(format!("{variable}: {error}")))
}

/// What an open [`Device`](crate::Device) is. It prints as one line for people.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Which device it is; never [`DeviceSpec::Auto`].
    pub spec: DeviceSpec,
    /// The tier of its kernels. The `cpu` device runs none.
    pub tier: Option<Tier>,
    /// The card, if it is a real one.
    pub gpu: Option<GpuInfo>,
    /// Why [`DeviceSpec::Auto`] settled for the simulator, if it did.
    pub fallback_reason: Option<String>,
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.gpu, self.tier) {
            (Some(gpu), Some(tier)) => write!(f, "{} ({}, {tier} kernels)", self.spec, gpu.name),
            (None, Some(tier)) => {
                write!(f, "{} (a GPU simulated on the CPU, {tier} kernels)", self.spec)
            }
            (_, None) => write!(f, "{} (the reference implementation)", self.spec),
        }
    }
}

/// A real GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its number, as in `gpu:N`.
    pub number: u32,
    /// Its product name.
    pub name: String,
    /// Where it is on the PCI bus, such as `0000:c1:00.0`.
    pub pci_address: String,
    /// Its (major, minor) compute capability.
    pub capability: (u32, u32),
    /// How many streaming multiprocessors it has.
    pub multiprocessors: u32,
    /// The size of its memory.
    pub memory_bytes: usize,
    /// The newest (major, minor) CUDA version that its driver supports.
    pub driver_version: (u32, u32),
}
