//! The device that the user chose.

use anyhow::{Context, Result};
use qgemm::{Device, DeviceSpec, Tier};

use crate::console::notice;

/// The `--device` flag.
#[derive(Clone, Copy, clap::Args)]
pub struct DeviceChoice {
    /// Where to compute: auto, gpu, gpu:N, sim or cpu [default: QGEMM_DEVICE, or else auto]
    #[arg(long, global = true)]
    device: Option<DeviceSpec>,
}

impl DeviceChoice {
    /// Opens the device, and says on stderr which it is.
    pub fn open(self) -> Result<Device> {
        self.open_or(DeviceSpec::Sim)
    }

    /// The same, but without a GPU `auto` means `cpu`: the simulator takes seconds for each token.
    pub fn open_for_model(self) -> Result<Device> {
        self.open_or(DeviceSpec::Cpu)
    }

    /// The same as [`open`](Self::open), with the tier of its kernels, for commands that are about those.
    pub fn open_for_kernels(self) -> Result<(Device, Tier)> {
        let device = self.open()?;
        let tier = device.info().tier.context("the cpu device runs no kernels; use sim or gpu")?;
        Ok((device, tier))
    }

    fn open_or(self, fallback: DeviceSpec) -> Result<Device> {
        let mut device = Device::open(self.device.map_or_else(DeviceSpec::from_env, Ok)?)?;
        if let Some(reason) = &device.info().fallback_reason {
            notice(reason);
            if device.info().spec != fallback {
                device = Device::open(fallback)?;
            }
        }
        notice(format_args!("device: {}", device.info()));
        Ok(device)
    }
}
