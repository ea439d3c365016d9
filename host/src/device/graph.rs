//! Recording ops once, to replay them with a single call.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use simt::sim::Profile;

use super::gpu::Replay;
use super::{Device, Queue, lock};
use crate::error::ensure;
use crate::{Error, Result};

/// An op whose arguments have been checked. It keeps its tensors alive.
pub(super) type Op = Box<dyn Fn(&mut Queue) -> Result<()> + Send + Sync>;

/// The ops so far, or nothing once the capture has ended.
pub(super) type Recording = Arc<Mutex<Option<Vec<Op>>>>;

/// A sequence of ops on fixed tensors, made by [`Device::capture`]. On a GPU it is a CUDA graph.
pub struct Graph {
    device: Device,
    replay: Option<Replay>,
    ops: Vec<Op>,
}

impl Device {
    /// Records the ops that `record` calls on the device that it is given, without running them.
    ///
    /// Everything else happens at once, as usual: allocations, copies, and ops on other handles.
    ///
    /// ```
    /// # use qgemm::{DType, Device, Weight};
    /// # let device = Device::from_env()?;
    /// # let w = Weight::raw(device.upload(&[2.0_f32], &[1, 1])?)?;
    /// let (mut x, mut y) = (device.zeros(DType::F32, &[1, 1])?, device.zeros(DType::F32, &[1, 1])?);
    /// let step = device.capture(|device| device.matmul(&x, &w, &mut y))?;
    /// x.write(&[21.0_f32])?;
    /// step.launch()?;
    /// assert_eq!(y.to_vec::<f32>()?, [42.0]);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    pub fn capture(&self, record: impl FnOnce(&Device) -> Result<()>) -> Result<Graph> {
        ensure!(self.recording.is_none(), Invalid, "can't capture a graph inside another capture");
        let recording = Arc::new(Mutex::new(Some(Vec::new())));
        let recorded = record(&Device { recording: Some(recording.clone()), ..self.clone() });
        let ops = lock(&recording).take().unwrap_or_default();
        recorded?;

        let mut queue = self.queue();
        let replay = self
            .shared
            .gpu
            .clone()
            .map(|gpu| gpu.capture(&mut || run(&ops, &mut queue)))
            .transpose()?;
        Ok(Graph { device: self.clone(), replay, ops })
    }
}

fn run(ops: &[Op], queue: &mut Queue) -> Result<()> {
    ops.iter().try_for_each(|op| op(queue))
}

impl Graph {
    /// Runs the recorded ops after all work so far, on what their tensors hold by then.
    pub fn launch(&self) -> Result<()> {
        let mut queue = self.device.queue();
        self.replay.as_ref().map_or_else(|| run(&self.ops, &mut queue), |replay| replay())
    }

    /// Launches the graph between two CUDA events, waits, and returns the time between them.
    ///
    /// Only a real GPU can do this: the simulator's time says nothing about a kernel's speed.
    pub fn time(&self) -> Result<Duration> {
        let (Some(gpu), Some(replay)) = (&self.device.shared.gpu, &self.replay) else {
            return Err(Error::Unsupported(format!(
                "only a GPU can time a graph, and this is {}",
                self.device.info()
            )));
        };
        let _turn = self.device.queue();
        gpu.time(&mut || replay())
    }

    /// Launches the graph, and returns a profile of each kernel in it. Only the simulator can do this.
    pub fn profile(&self) -> Result<Vec<Profile>> {
        let mut queue = self.device.queue();
        let info = self.device.info();
        let Queue::Sim(stream) = &mut *queue else {
            let what = format!("only the simulator can profile a graph, and this is {info}");
            return Err(Error::Unsupported(what));
        };
        stream.start_profiling();
        let outcome = run(&self.ops, &mut queue);
        let Queue::Sim(stream) = &mut *queue else { unreachable!("a queue keeps its kind") };
        let profiles = stream.finish_profiling();
        outcome.map(|()| profiles)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("device", &self.device).field("ops", &self.ops.len()).finish()
    }
}
