//! One run of a kernel on one device: its buffers, its launch and the judging of its results.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use launch::{Buffer, Device};
use simt::sim::Profile;
use simt::{Arguments, Global, GlobalMut, Kernel, LaunchConfig};

use crate::budget::Budget;
use crate::failure::{Failure, Outcome};

/// What outputs start as. It makes a NaN of every float.
const POISON: u8 = 0xFF;

pub struct Trial {
    device: Device,
    /// Kept alive for the kernel's views.
    inputs: Vec<Buffer<u8>>,
    outputs: Vec<(&'static str, Buffer<u8>)>,
    /// Only the simulator makes one.
    profile: Option<Profile>,
}

impl Trial {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), inputs: Vec::new(), outputs: Vec::new(), profile: None }
    }

    /// A copy of `values` on the device.
    pub fn input<T: Pod>(&mut self, values: &[T]) -> Outcome<Global<T>> {
        let buffer = self.device.upload(cast_slice(values))?;
        let view = buffer.global().cast();
        self.inputs.push(buffer);
        Ok(view)
    }

    /// Room for `count` results. `name` is what the kernel calls them.
    pub fn output<T: Pod>(&mut self, name: &'static str, count: usize) -> Outcome<GlobalMut<T>> {
        let mut buffer = self.device.upload(&vec![POISON; count * size_of::<T>()])?;
        let view = buffer.global_mut().cast();
        self.outputs.push((name, buffer));
        Ok(view)
    }

    /// Runs `kernel`, whose views must come from this trial.
    pub fn launch<A: Arguments>(
        &mut self,
        kernel: Kernel<A>,
        config: LaunchConfig,
        arguments: A,
    ) -> Outcome {
        // SAFETY: the trial keeps the buffers, and a kernel reaches a GPU only once it has passed on the simulator.
        let launch = |device: &Device| unsafe { device.launch(kernel, config, arguments) };
        if self.device.info().gpu.is_some() {
            launch(&self.device)?;
            self.device.synchronize()?;
        } else {
            self.profile = self.device.capture(launch)?.profile()?.pop();
        }
        Ok(())
    }

    /// Fails unless each `T` of the output `name` is within `tolerance` of the `expected` one.
    pub fn expect<T: Pod + Into<f64>>(
        &self,
        name: &str,
        expected: impl Fn(usize) -> f64,
        tolerance: f64,
    ) -> Outcome {
        let output = self.outputs.iter().find(|output| output.0 == name);
        let (_, buffer) = output.expect("a check names only its own outputs");
        let found: Vec<T> = pod_collect_to_vec(&buffer.to_vec()?);
        let is_right = |i: usize| (found[i].into() - expected(i)).abs() <= tolerance;
        let wrong = Vec::from_iter((0..found.len()).filter(|&i| !is_right(i)));
        let Some(&i) = wrong.first() else { return Ok(()) };

        let is_untouched = bytemuck::bytes_of(&found[i]).iter().all(|&byte| byte == POISON);
        let value = found[i].into() as f32;
        let state = if is_untouched && value.is_nan() {
            "was never written".into()
        } else {
            format!("is {value}")
        };
        let (expected, count, all) = (expected(i) as f32, wrong.len(), found.len());
        Err(Failure::Wrong(format!(
            "{name}[{i}] {state}, but should be {expected} ({count} of {all} are wrong)"
        )))
    }

    /// Fails if the launch missed one of `budgets`.
    pub fn within(&self, budgets: &[Budget]) -> Outcome {
        let Some(profile) = &self.profile else { return Ok(()) };
        budgets.iter().try_for_each(|budget| budget.check(profile))
    }
}
