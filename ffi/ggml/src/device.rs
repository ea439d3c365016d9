//! The devices that the backend registers with ggml, and what ggml is told of them.

use std::env;
use std::ffi::CString;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use qgemm::{Device, DeviceSpec, Error, GpuInfo, Result};

use crate::abi::graph::Repack;
use crate::executor::Executor;

/// What the simulator and the reference claim to have. llama.cpp gives no layers to a device without memory.
const NOMINAL_MEMORY: usize = 80 << 30;

/// A device's properties, which ggml reads before it uses the device, and its executor once it does.
pub struct BackendDevice {
    pub name: CString,
    pub description: CString,
    pub pci_address: Option<CString>,
    pub memory_bytes: usize,
    spec: DeviceSpec,
    /// Opened on first use, since that takes some of a GPU's memory.
    executor: Mutex<Option<Executor>>,
}

impl BackendDevice {
    /// Each GPU that can run the kernels, or else the devices that `QGEMM_DEVICE` names.
    pub fn all() -> Result<Vec<Self>> {
        let names = env::var_os("QGEMM_DEVICE").unwrap_or_default();
        let names = names.to_string_lossy();
        if names.contains(',') {
            return Self::listed(&names);
        }
        match DeviceSpec::from_env()? {
            DeviceSpec::Auto => {
                Ok(Device::gpus()?.iter().filter(|gpu| is_usable(gpu)).map(Self::of_gpu).collect())
            }
            spec => Ok(vec![Self::named(spec)?]),
        }
    }

    /// They are numbered by their places in the list, which may name one twice.
    fn listed(names: &str) -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        for name in names.split(',') {
            let device = Self::named(name.trim().parse()?)?;
            // llama.cpp would drop a second device at the same address.
            let is_new = all.iter().all(|earlier| earlier.pci_address != device.pci_address);
            let pci_address = device.pci_address.filter(|_| is_new);
            all.push(Self { name: name_of(all.len()), pci_address, ..device });
        }
        Ok(all)
    }

    fn named(spec: DeviceSpec) -> Result<Self> {
        let info = Device::open(spec)?.info().clone();
        Ok(info.gpu.as_ref().map_or_else(|| Self::new(spec, 0, &info.to_string()), Self::of_gpu))
    }

    fn of_gpu(gpu: &GpuInfo) -> Self {
        Self {
            pci_address: Some(c_string(&gpu.pci_address)),
            memory_bytes: gpu.memory_bytes,
            ..Self::new(DeviceSpec::Gpu(gpu.number), gpu.number, &gpu.name)
        }
    }

    fn new(spec: DeviceSpec, number: u32, description: &str) -> Self {
        Self {
            name: name_of(number),
            description: c_string(description),
            pci_address: None,
            memory_bytes: NOMINAL_MEMORY,
            spec,
            executor: Mutex::default(),
        }
    }

    /// Threads take turns, as they would on the device's one stream.
    pub fn with_executor<T>(&self, work: impl FnOnce(&mut Executor) -> Result<T>) -> Result<T> {
        let mut executor = self.executor.lock().unwrap_or_else(PoisonError::into_inner);
        match &mut *executor {
            Some(executor) => work(executor),
            None => work(executor.insert(Executor::new(Device::open(self.spec)?)?)),
        }
    }
}

fn name_of(number: impl Display) -> CString {
    c_string(&format!("QGEMM{number}"))
}

/// If it isn't, the user is told why.
fn is_usable(gpu: &GpuInfo) -> bool {
    Device::check_usable(gpu)
        .inspect_err(|reason| eprintln!("qgemm: gpu:{} is left out: {reason}", gpu.number))
        .is_ok()
}

/// What `QGEMM_REPACK` asks for.
pub fn repack_from_env() -> Result<Repack> {
    match env::var_os("QGEMM_REPACK").unwrap_or_default().to_string_lossy().as_ref() {
        "" | "weights" => Ok(Repack::Weights),
        "always" => Ok(Repack::Always),
        other => {
            Err(Error::Invalid(format!("QGEMM_REPACK: {other:?} is neither weights nor always")))
        }
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}
