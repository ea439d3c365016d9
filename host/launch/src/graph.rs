//! Recording work once, to replay it with a single call.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use simt::sim::{Profile, ProfileOptions, Watcher};
use simt::{Kernel, LaunchConfig};

use crate::device::lock;
use crate::error::ensure;
use crate::gpu::Replay;
use crate::queue::Executor;
use crate::{Device, Error, Queue, Result};

/// Work whose arguments have been checked. It keeps its memory alive.
type Op = Box<dyn Fn(&mut Queue) -> Result<()> + Send + Sync>;

/// The ops so far, or nothing once the capture has ended.
pub(crate) type Recording = Arc<Mutex<Option<Vec<Op>>>>;

/// A sequence of launches on fixed memory, made by [`Device::capture`]. On a GPU it is a CUDA graph.
pub struct Graph {
    device: Device,
    replay: Option<Replay>,
    ops: Vec<Op>,
}

impl Device {
    /// Records what `record` launches on the device that it is given, without running it.
    ///
    /// Everything else happens at once, as usual: allocations, copies, and launches on other handles.
    pub fn capture<E: From<Error>>(
        &self,
        record: impl FnOnce(&Device) -> std::result::Result<(), E>,
    ) -> std::result::Result<Graph, E> {
        let ops = self.record(record)?;
        Ok(self.instantiate(ops, 1)?)
    }

    /// How long a GPU takes over what `record` launches: the median over many calls in a row, with warm caches.
    pub fn time<E: From<Error>>(
        &self,
        record: impl FnOnce(&Device) -> std::result::Result<(), E>,
    ) -> std::result::Result<Duration, E> {
        /// Enough that the cost of starting a graph is lost among them.
        const CALLS: u32 = 32;
        let graph = self.instantiate(self.record(record)?, CALLS as usize)?;
        Ok(median_time(|| graph.time())? / CALLS)
    }

    fn record<E: From<Error>>(
        &self,
        record: impl FnOnce(&Device) -> std::result::Result<(), E>,
    ) -> std::result::Result<Vec<Op>, E> {
        ensure!(self.recording.is_none(), Invalid, "can't capture a graph inside another capture");
        let (mut recorder, recording) = (self.clone(), Arc::new(Mutex::new(Some(Vec::new()))));
        recorder.recording = Some(recording.clone());
        let recorded = record(&recorder);
        let ops = lock(&recording).take().unwrap_or_default();
        recorded.map(|()| ops)
    }

    /// A graph of `ops`. A GPU's goes through them so many `times`.
    fn instantiate(&self, ops: Vec<Op>, times: usize) -> Result<Graph> {
        let mut queue = self.queue();
        let mut enqueue = || (0..times).try_for_each(|_| run(&ops, &mut queue));
        let replay = self.gpu().map(|gpu| gpu.clone().capture(&mut enqueue)).transpose()?;
        Ok(Graph { device: self.clone(), replay, ops })
    }
}

fn run(ops: &[Op], queue: &mut Queue) -> Result<()> {
    ops.iter().try_for_each(|op| op(queue))
}

impl Graph {
    /// Runs the recorded work after all work so far, on what its memory holds by then.
    pub fn launch(&self) -> Result<()> {
        let mut queue = self.device.queue();
        self.replay.as_ref().map_or_else(|| run(&self.ops, &mut queue), |replay| replay())
    }

    /// Its kernels and their launch shapes, in order. None of them is run.
    pub fn launches(&self) -> Result<Vec<(Kernel<()>, LaunchConfig)>> {
        let mut queue = self.device.queue();
        queue.executor.tier().ok_or_else(Error::runs_no_kernels)?;
        queue.dry_run = Some(Vec::new());
        let outcome = run(&self.ops, &mut queue);
        let launches = queue.dry_run.take().unwrap_or_default();
        outcome.map(|()| launches)
    }

    /// Launches the graph between two CUDA events, waits, and returns the time between them.
    ///
    /// Only a real GPU can do this: the simulator's time says nothing about a kernel's speed.
    pub fn time(&self) -> Result<Duration> {
        let (Some(gpu), Some(replay)) = (self.device.gpu(), &self.replay) else {
            let what = format!("only a GPU can time a graph, and this is {}", self.device.info());
            return Err(Error::Unsupported(what));
        };
        let _turn = self.device.queue();
        gpu.time(&mut || replay())
    }

    /// Launches the graph, and returns a profile of each kernel in it. Only the simulator can do this.
    pub fn profile(&self) -> Result<Vec<Profile>> {
        self.profile_with(ProfileOptions::default())
    }

    /// [`profile`](Self::profile), with a trace or a limit.
    pub fn profile_with(&self, options: ProfileOptions) -> Result<Vec<Profile>> {
        self.profile_watched(options, None)
    }

    pub(crate) fn profile_watched(
        &self,
        options: ProfileOptions,
        watcher: Option<Watcher>,
    ) -> Result<Vec<Profile>> {
        let (mut queue, info) = (self.device.queue(), self.device.info());
        let Executor::Sim(stream) = &mut queue.executor else {
            let what = format!("only the simulator can profile a graph, and this is {info}");
            return Err(Error::Unsupported(what));
        };
        stream.start_profiling_with(options);
        stream.watch(watcher);
        let outcome = run(&self.ops, &mut queue);
        let Executor::Sim(stream) = &mut queue.executor else {
            unreachable!("a queue keeps its kind")
        };
        stream.watch(None);
        let profiles = stream.finish_profiling();
        outcome.map(|()| profiles)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("device", &self.device).field("ops", &self.ops.len()).finish()
    }
}

/// The median of nine runs of `measure`, after three that warm up.
pub fn median_time<E>(
    mut measure: impl FnMut() -> std::result::Result<Duration, E>,
) -> std::result::Result<Duration, E> {
    const WARM_UP: usize = 3;
    const RUNS: usize = 9;
    let mut times =
        (0..WARM_UP + RUNS).map(|_| measure()).collect::<std::result::Result<Vec<_>, E>>()?;
    times[WARM_UP..].sort();
    Ok(times[WARM_UP + RUNS / 2])
}
