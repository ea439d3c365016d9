//! Finding the GPUs, and choosing the tier of kernels for one.

use std::sync::Arc;

use cust::device::{Device, DeviceAttribute};
use cust::error::CudaResult;
use cust::{CudaApiVersion, CudaFlags};
use simt::{Ptx, Tier};

use super::context::Target;
use super::stream::CudaStream;
use super::{Call, driver};
use crate::error::ensure;
use crate::gpu::SharedGpu;
use crate::{Error, GpuInfo, Result};

pub fn list() -> Result<Vec<GpuInfo>> {
    driver::LIBRARY.as_ref().map_err(|reason| Error::NoGpu(reason.clone()))?;
    cust::init(CudaFlags::empty()).map_err(|_| {
        Error::NoGpu(match driver::last_failure() {
            driver::NO_DEVICE => {
                "the NVIDIA driver finds none (does CUDA_VISIBLE_DEVICES hide it?)".into()
            }
            status => format!("the NVIDIA driver doesn't start: {}", driver::describe(status)),
        })
    })?;
    let all =
        Device::num_devices().and_then(|count| (0..count).map(describe).collect::<CudaResult<_>>());
    all.to("list the GPUs")
}

fn describe(number: u32) -> CudaResult<GpuInfo> {
    let (device, driver) = (Device::get_device(number)?, CudaApiVersion::get()?);
    let attribute = |attribute| device.get_attribute(attribute).map(i32::cast_unsigned);
    Ok(GpuInfo {
        number,
        name: device.name()?,
        pci_address: format!(
            "{:04x}:{:02x}:{:02x}.0",
            attribute(DeviceAttribute::PciDomainId)?,
            attribute(DeviceAttribute::PciBusId)?,
            attribute(DeviceAttribute::PciDeviceId)?
        ),
        capability: (
            attribute(DeviceAttribute::ComputeCapabilityMajor)?,
            attribute(DeviceAttribute::ComputeCapabilityMinor)?,
        ),
        multiprocessors: attribute(DeviceAttribute::MultiprocessorCount)?,
        memory_bytes: device.total_memory()?,
        driver_version: (driver.major().cast_unsigned(), driver.minor().cast_unsigned()),
    })
}

pub fn open(number: u32, forced: Option<Tier>, kernels: Option<&Ptx>) -> Result<SharedGpu> {
    let (info, tier) = choose(number, forced, kernels)?;
    Ok(Arc::new(CudaStream::new(info, tier, Target::new(number)?)))
}

/// # Safety
///
/// As for [`Target::borrowed`].
pub unsafe fn open_stream(
    stream: driver::Handle,
    forced: Option<Tier>,
    kernels: Option<&Ptx>,
) -> Result<SharedGpu> {
    // SAFETY: the caller vouches for it.
    let (target, number) = unsafe { Target::borrowed(stream) }?;
    let (info, tier) = choose(number, forced, kernels)?;
    Ok(Arc::new(CudaStream::new(info, tier, target)))
}

pub fn check_usable(number: u32, forced: Option<Tier>, kernels: &Ptx) -> Result<()> {
    choose(number, forced, Some(kernels)).map(drop)
}

fn choose(number: u32, forced: Option<Tier>, kernels: Option<&Ptx>) -> Result<(GpuInfo, Tier)> {
    let gpus = list()?;
    let missing =
        || Error::NoGpu(format!("there is no gpu:{number}; the driver finds {}", gpus.len()));
    let info = gpus.get(number as usize).ok_or_else(missing)?;
    let best = || Tier::ALL.iter().copied().rfind(|&tier| check(info, tier, kernels).is_ok());
    // If none fits, the oldest tier gives the most useful reason.
    let tier = forced.or_else(best).unwrap_or(Tier::Sm75);
    check(info, tier, kernels)?;
    Ok((info.clone(), tier))
}

fn check(gpu: &GpuInfo, tier: Tier, kernels: Option<&Ptx>) -> Result<()> {
    let (name, (major, minor)) = (&gpu.name, gpu.capability);
    ensure!(
        tier.runs_on(gpu.capability),
        NoGpu,
        "{name} has compute capability {major}.{minor}, and can't run {tier} kernels"
    );
    // Graphs are instantiated with a call from 11.4, and hold overlapping launches from 12.3.
    // Each of these drivers also reads its tier's version of PTX.
    let needed = if tier >= Tier::Sm90a { (12, 3) } else { (11, 4) };
    if gpu.driver_version < needed {
        return Err(Error::OldDriver { found: gpu.driver_version, needed, tier });
    }
    let built = kernels.map_or(Ok(()), |kernels| kernels.require(tier));
    built.map_err(|missing| Error::NoGpu(missing.to_string()))
}
