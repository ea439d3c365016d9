//! A CUDA stream for a peer, timed as qgemm's own is: a graph of the calls, between two events.

use std::time::Duration;

use anyhow::Result;
use libloading::Library;
use qgemm::Device;
use qgemm::launch::median_time;

use crate::ffi::{Handle, Owned, call, functions};

functions! {
    struct Driver;
    fn cuStreamCreate(*mut Handle, u32) -> i32;
    fn cuStreamDestroy_v2(Handle) -> i32;
    fn cuStreamSynchronize(Handle) -> i32;
    fn cuStreamBeginCapture_v2(Handle, u32) -> i32;
    fn cuStreamEndCapture(Handle, *mut Handle) -> i32;
    fn cuGraphDestroy(Handle) -> i32;
    fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64) -> i32;
    fn cuGraphExecDestroy(Handle) -> i32;
    fn cuGraphLaunch(Handle, Handle) -> i32;
    fn cuEventCreate(*mut Handle, u32) -> i32;
    fn cuEventDestroy_v2(Handle) -> i32;
    fn cuEventRecord(Handle, Handle) -> i32;
    fn cuEventElapsedTime(*mut f32, Handle, Handle) -> i32;
}

pub struct Stream {
    driver: Driver,
    stream: Owned<i32>,
}

impl Stream {
    /// A stream in the context of `device`, so that both see the same memory.
    pub fn new(device: &Device) -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        // This makes the context current on this thread.
        device.synchronize()?;
        // SAFETY: qgemm has loaded the same library already, and the stream has no other owner.
        unsafe {
            let driver = Driver::find_in(Library::new("libcuda.so.1")?)?;
            let stream = Owned::made_by(
                |stream| call!(driver.cuStreamCreate(stream, NON_BLOCKING)),
                driver.cuStreamDestroy_v2,
            )?;
            Ok(Self { driver, stream })
        }
    }

    pub fn handle(&self) -> Handle {
        self.stream.0
    }

    /// The median time of all that `enqueue` puts on this stream. It has finished when this returns.
    pub fn time(&self, enqueue: impl Fn() -> Result<()>) -> Result<Duration> {
        const RELAXED: u32 = 2;
        let (driver, stream) = (&self.driver, self.handle());
        // A library loads its kernels at their first use, which must not be in a capture.
        enqueue()?;
        // SAFETY: each call gets objects that the ones before it have made.
        unsafe {
            call!(driver.cuStreamSynchronize(stream))?;
            call!(driver.cuStreamBeginCapture_v2(stream, RELAXED))?;
            let enqueued = enqueue();
            let graph = Owned::made_by(
                |graph| call!(driver.cuStreamEndCapture(stream, graph)),
                driver.cuGraphDestroy,
            );
            let graph = enqueued.and(graph)?;
            let executable = Owned::made_by(
                |executable| call!(driver.cuGraphInstantiateWithFlags(executable, graph.0, 0)),
                driver.cuGraphExecDestroy,
            )?;
            let event = || {
                Owned::made_by(
                    |event| call!(driver.cuEventCreate(event, 0)),
                    driver.cuEventDestroy_v2,
                )
            };
            let (start, end) = (event()?, event()?);
            median_time(|| {
                let mut milliseconds = 0.0;
                call!(driver.cuEventRecord(start.0, stream))?;
                call!(driver.cuGraphLaunch(executable.0, stream))?;
                call!(driver.cuEventRecord(end.0, stream))?;
                call!(driver.cuStreamSynchronize(stream))?;
                call!(driver.cuEventElapsedTime(&mut milliseconds, start.0, end.0))?;
                Ok(Duration::from_secs_f64(f64::from(milliseconds) / 1e3))
            })
        }
    }
}
