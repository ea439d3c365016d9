//! The runs of a kernel on one device: their buffers, their launches and the judging of their results.

use std::time::Duration;

use bytemuck::{Pod, bytes_of, cast_slice, pod_collect_to_vec};
use compat::f16;
use launch::{Buffer, Device};
use simt::sim::{FaultKind, Operation, Profile, ProfileOptions};
use simt::{Arguments, Global, GlobalMut, Kernel, LaunchConfig, TensorMap};

use crate::budget::Budget;
use crate::failure::{Failure, Outcome};
use crate::maps::{State, Writers, draw_outputs};
use crate::watchdog;

/// What outputs start as. It makes a NaN of every float.
const POISON: u8 = 0xFF;
/// No exercise needs a tenth of either.
const MOST_THREADS: u64 = 1 << 20;
const MOST_STEPS: u64 = 200_000;
/// The threads of a block take turns, so a loop with a barrier in it must be stopped after fewer steps of each.
const MOST_STEPS_OF_A_BLOCK: u64 = 1 << 23;

struct Output {
    /// What the kernel calls it.
    name: &'static str,
    columns: usize,
    buffer: Buffer<u8>,
}

type Launch = Box<dyn Fn(&Device) -> launch::Result<()>>;

pub struct Trial {
    device: Device,
    has_a_watchdog: bool,
    /// The sizes of the case under way, in words.
    pub case: String,
    /// Kept alive for the kernel's views.
    inputs: Vec<Buffer<u8>>,
    outputs: Vec<Output>,
    last_launch: Option<Launch>,
    /// Of the last launch. Only the simulator makes one.
    pub profile: Option<Profile>,
}

impl Trial {
    pub fn new(device: &Device, has_a_watchdog: bool) -> Self {
        Self {
            device: device.clone(),
            has_a_watchdog,
            case: String::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            last_launch: None,
            profile: None,
        }
    }

    fn is_on_a_gpu(&self) -> bool {
        self.device.info().gpu.is_some()
    }

    /// Runs `case` for each of the `sizes`, which have these `names`, until one fails.
    ///
    /// The last is the one that budgets apply to. A GPU goes on to the size that is `worth_timing`.
    pub fn for_each_size<const N: usize>(
        &mut self,
        names: [&str; N],
        sizes: &[[u32; N]],
        worth_timing: Option<[u32; N]>,
        mut case: impl FnMut(&mut Self, [u32; N]) -> Outcome,
    ) -> Outcome {
        for size in sizes.iter().copied().chain(worth_timing.filter(|_| self.is_on_a_gpu())) {
            let words = names.iter().zip(size).map(|(name, extent)| format!("{name} = {extent}"));
            *self = Self::new(&self.device, self.has_a_watchdog);
            self.case = Vec::from_iter(words).join(", ");
            case(self, size)?;
        }
        Ok(())
    }

    /// A copy of `values` on the device.
    pub fn input<T: Pod>(&mut self, values: &[T]) -> Outcome<Global<T>> {
        let buffer = self.device.upload(cast_slice(values))?;
        let view = buffer.global().cast();
        self.inputs.push(buffer);
        Ok(view)
    }

    /// The same as a matrix with rows of `columns`, from which TMA cuts tiles of 64 by 64.
    pub fn tensor_map(&mut self, values: &[f16], columns: u32) -> Outcome<TensorMap> {
        let (buffer, columns) = (self.device.upload::<u8>(cast_slice(values))?, columns as usize);
        let (shape, stride) = ([values.len() / columns, columns], columns * size_of::<f16>());
        let map = self.device.tensor_map(buffer.region(), shape, stride, 64)?.global();
        self.inputs.push(buffer);
        Ok(map)
    }

    /// Room for a matrix of results.
    pub fn output<T: Pod>(
        &mut self,
        name: &'static str,
        [rows, columns]: [u32; 2],
    ) -> Outcome<GlobalMut<T>> {
        let bytes = vec![POISON; rows as usize * columns as usize * size_of::<T>()];
        self.output_of_bytes(name, columns as usize, &bytes)
    }

    /// One row of results that start as `values`.
    pub fn in_and_output<T: Pod>(
        &mut self,
        name: &'static str,
        values: &[T],
    ) -> Outcome<GlobalMut<T>> {
        self.output_of_bytes(name, values.len(), cast_slice(values))
    }

    fn output_of_bytes<T: Pod>(
        &mut self,
        name: &'static str,
        columns: usize,
        bytes: &[u8],
    ) -> Outcome<GlobalMut<T>> {
        let mut buffer = self.device.upload(bytes)?;
        let view = buffer.global_mut().cast();
        self.outputs.push(Output { name, columns, buffer });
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
        let launch = move |device: &Device| unsafe { device.launch(kernel, config, arguments) };
        self.run(kernel.name(), config, Box::new(launch))
    }

    fn run(&mut self, kernel: &'static str, config: LaunchConfig, launch: Launch) -> Outcome {
        let threads = config.grid.count().saturating_mul(config.block.count());
        if self.is_on_a_gpu() {
            launch(&self.device)?;
            self.device.synchronize()?;
        } else if threads > MOST_THREADS {
            return Err(Failure::TooManyThreads(threads));
        } else {
            let mut options = ProfileOptions::default();
            options.traces = |_, operation| operation == Operation::GlobalStore;
            options.most_steps =
                MOST_STEPS.min(MOST_STEPS_OF_A_BLOCK / config.block.count().max(1));
            let graph = self.device.capture(&launch)?;
            let run = || graph.profile_with(options);
            self.profile =
                match if self.has_a_watchdog { watchdog::guard(kernel, run) } else { run() } {
                    Err(launch::Error::Fault(fault))
                        if fault.kind == FaultKind::Limit && fault.thread.is_none() =>
                    {
                        return Err(Failure::BadLaunch(fault.detail));
                    }
                    profiles => profiles?.pop(),
                };
        }
        self.last_launch = Some(launch);
        Ok(())
    }

    /// Fails unless each `T` of the output `name` is near the `expected` one. The `tolerance` is absolute for
    /// values under 1, and relative for larger ones.
    pub fn expect<T: Pod + Into<f64>>(
        &self,
        name: &str,
        expected: impl Fn(usize) -> f64,
        tolerance: f64,
    ) -> Outcome {
        /// Of the large outputs that only a GPU makes, the formula is worked out for about so many.
        const SAMPLES: usize = 1 << 16;
        let output = self.outputs.iter().find(|output| output.name == name);
        let output = output.expect("a check names only its own outputs");
        let found: Vec<T> = pod_collect_to_vec(&output.buffer.to_vec()?);
        let step = (found.len() / SAMPLES) | 1;
        let is_wrong = |i: usize| {
            let is_near = |expected: f64| {
                (found[i].into() - expected).abs() <= tolerance * expected.abs().max(1.0)
            };
            i.is_multiple_of(step) && !is_near(expected(i))
        };
        let wrong = Vec::from_iter((0..found.len()).map(is_wrong));
        let Some(first) = wrong.iter().position(|&is_wrong| is_wrong) else { return Ok(()) };

        let start = output.buffer.region().address();
        let writers = self
            .profile
            .as_ref()
            .map(|profile| Writers::new(profile, start, size_of::<T>(), found.len()));
        let is_written = |i: usize| match &writers {
            Some(writers) => writers.has(i),
            None => bytes_of(&found[i]).iter().any(|&byte| byte != POISON),
        };
        let state = |i: usize| match (wrong[i], is_written(i)) {
            (false, _) => State::Right,
            (true, false) => State::Unwritten,
            (true, true) => State::Wrong,
        };
        let states = Vec::from_iter((0..found.len()).map(state));
        // What a thread has written says more than what none has.
        let shown = states.iter().position(|&state| state == State::Wrong).unwrap_or(first);
        let value = (found[shown].into() as f32, expected(shown) as f32);
        Err(Failure::Wrong(output.describe(&states, shown, value, writers.as_ref())))
    }

    /// Fails if the last launch missed any of `budgets`.
    pub fn within(&self, budgets: &[Budget]) -> Outcome {
        let Some(profile) = &self.profile else { return Ok(()) };
        let misses = Vec::from_iter(budgets.iter().filter_map(|budget| budget.miss(profile)));
        if misses.is_empty() { Ok(()) } else { Err(Failure::OverBudget(misses.join("\nand "))) }
    }

    /// How long the last launch takes, if this is a GPU.
    pub fn time(&self) -> launch::Result<Option<Duration>> {
        let launch = self.last_launch.as_ref().filter(|_| self.is_on_a_gpu());
        launch.map(|launch| self.device.time(launch)).transpose()
    }
}

impl Output {
    /// What is wrong with element `shown`, and pictures of what is wrong with all.
    fn describe(
        &self,
        states: &[State],
        shown: usize,
        (found, expected): (f32, f32),
        writers: Option<&Writers>,
    ) -> String {
        let Self { name, columns, .. } = *self;
        if states.iter().all(|&state| state == State::Unwritten) {
            return format!("none of {name} was written");
        }
        let place = if states.len() == columns {
            shown.to_string()
        } else {
            format!("{}, {}", shown / columns, shown % columns)
        };
        let state = if states[shown] == State::Wrong {
            format!("is {found}")
        } else {
            "was never written".into()
        };
        let (wrong, all) =
            (states.iter().filter(|&&state| state != State::Right).count(), states.len());
        let mut text = format!(
            "{name}[{place}] {state}, but should be {expected} ({wrong} of {all} are wrong)\n"
        );
        if found.is_nan() && states[shown] == State::Wrong {
            text += "A NaN comes from ∞ − ∞, ∞ / ∞ or 0 / 0, or from reading an output before it is written.\n";
        }
        let by_thread = writers.and_then(|writers| writers.blame(shown, states));
        text.extend(by_thread.as_ref().map(|(sentence, _)| sentence.as_str()));
        text += &draw_outputs(name, states, columns);
        text.extend(by_thread.map(|(_, map)| map));
        text
    }
}
