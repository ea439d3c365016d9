//! Kernels that the driver has compiled, and launching one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::{mem, ptr};

use cust::context::{CurrentContext, ResourceLimit};
use cust::function::{Function, FunctionAttribute};
use cust::module::Module;
use cust::stream::Stream;
use simt::{Kernel, LaunchConfig, Tier};

use super::Call;
use super::driver::{self, Handle, LaunchAttribute};
use crate::Result;

/// Each kernel that has been used, by its module's path and its name. Its context must be current.
#[derive(Default)]
pub struct Kernels(HashMap<(&'static str, &'static str), Loaded>);

pub struct Loaded {
    name: &'static str,
    tier: Tier,
    function: Function<'static>,
    /// A launch gets more than 48 KiB only if that has been asked for beforehand.
    allowed_shared_bytes: u32,
    _module: Module,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Loaded {}

impl Kernels {
    /// The kernel, compiled if this is its first use, and allowed the shared memory that `config` asks for.
    pub fn get(
        &mut self,
        kernel: &Kernel<()>,
        tier: Tier,
        config: &LaunchConfig,
    ) -> Result<&Loaded> {
        let loaded = match self.0.entry((kernel.module_path(), kernel.name())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Loaded::new(kernel, tier)?),
        };
        if config.shared_bytes > loaded.allowed_shared_bytes {
            loaded.allow_shared(config.shared_bytes)?;
        }
        Ok(loaded)
    }
}

impl Loaded {
    fn new(kernel: &Kernel<()>, tier: Tier) -> Result<Self> {
        let (name, ptx) = (kernel.name(), kernel.ptx(tier)?);
        let action = format!("load kernel `{name}`");
        if ptx.contains("vprintf") {
            // Formatting calls through pointers, so the driver can't work out how much stack it needs.
            const FORMATTING_STACK_BYTES: usize = 6 << 10;
            CurrentContext::set_resource_limit(ResourceLimit::StackSize, FORMATTING_STACK_BYTES)
                .to(&action)?;
        }
        let module = Module::from_ptx(ptx, &[]).to(&action)?;
        let function = module.get_function(name).to(&action)?;
        // SAFETY: a function holds the driver's handle, not the module's address, and they end together.
        let function = unsafe { mem::transmute::<Function<'_>, Function<'static>>(function) };
        Ok(Self { name, tier, function, allowed_shared_bytes: 0, _module: module })
    }

    fn allow_shared(&mut self, bytes: u32) -> Result<()> {
        const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
        let function = self.function.to_raw().cast();
        // SAFETY: the function is loaded.
        unsafe { driver::cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes) }
            .to(format_args!("give kernel `{}` {bytes} bytes of shared memory", self.name))?;
        self.allowed_shared_bytes = bytes;
        Ok(())
    }

    /// # Safety
    ///
    /// `arguments` must point to values of the kernel's parameter types, with which it is sound.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        config: &LaunchConfig,
        arguments: &[Handle],
    ) -> Result<()> {
        let action = format_args!("launch kernel `{}`", self.name);
        let (grid, block, shared_bytes) = (config.grid.0, config.block.0, config.shared_bytes);
        let has_clusters = config.cluster.count() > 1;
        if !config.overlaps_previous && !has_clusters || self.tier < Tier::Sm90a {
            let [grid, block] = [grid, block].map(<(u32, u32, u32)>::from);
            // SAFETY: the caller vouches for the arguments.
            return unsafe { stream.launch(&self.function, grid, block, shared_bytes, arguments) }
                .to(action);
        }
        // Launch attributes are newer than `cust`.
        let attributes = [
            LaunchAttribute::overlap_previous(config.overlaps_previous),
            LaunchAttribute::cluster(config.cluster.0),
        ];
        let config = driver::LaunchConfig {
            grid,
            block,
            shared_bytes,
            stream: stream.as_inner().cast(),
            attributes: attributes.as_ptr(),
            attribute_count: if has_clusters { 2 } else { 1 },
        };
        let function = self.function.to_raw().cast();
        // SAFETY: the caller vouches for the arguments.
        unsafe { driver::cuLaunchKernelEx(&config, function, arguments.as_ptr(), ptr::null_mut()) }
            .to(action)
    }

    /// The registers of a thread, and the blocks of `config` that fit on a multiprocessor.
    pub fn fit(&self, config: &LaunchConfig) -> cust::error::CudaResult<(u32, u32)> {
        let registers = self.function.get_attribute(FunctionAttribute::NumRegisters)?;
        let (threads, shared_bytes) = (config.block.count() as u32, config.shared_bytes as usize);
        let blocks =
            self.function.max_active_blocks_per_multiprocessor(threads.into(), shared_bytes)?;
        Ok((registers.cast_unsigned(), blocks))
    }
}
