//! Recording ops once, to replay them with a single call.

use std::time::Duration;

use simt::sim::Profile;

use super::Device;
use crate::Result;

/// A sequence of ops on fixed tensors, made by [`Device::capture`]. On a GPU it is a CUDA graph.
#[derive(Debug)]
pub struct Graph(launch::Graph);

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
        let (workspace, latest) = (self.workspace.clone(), Some(Default::default()));
        self.stream
            .capture(|stream| record(&Self { stream: stream.clone(), workspace, latest }))
            .map(Graph)
    }
}

/// The launches behind the ops.
impl AsRef<launch::Graph> for Graph {
    fn as_ref(&self) -> &launch::Graph {
        &self.0
    }
}

impl Graph {
    /// Runs the recorded ops after all work so far, on what their tensors hold by then.
    pub fn launch(&self) -> Result<()> {
        Ok(self.0.launch()?)
    }

    /// Launches the graph between two CUDA events, waits, and returns the time between them.
    ///
    /// Only a real GPU can do this: the simulator's time says nothing about a kernel's speed.
    pub fn time(&self) -> Result<Duration> {
        Ok(self.0.time()?)
    }

    /// Launches the graph, and returns a profile of each kernel in it. Only the simulator can do this.
    pub fn profile(&self) -> Result<Vec<Profile>> {
        Ok(self.0.profile()?)
    }
}
