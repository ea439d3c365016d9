//! One op to measure beside PyTorch's, and the check of what each makes of it.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use qgemm::launch::median_time;
use qgemm::reference::{self, Accuracy};
use qgemm::{DType, Device, DeviceSpec, Tensor};
use workload::{Rotation, download, gaussian};

use crate::report::{Measurement, Report};
use crate::torch::Torch;

/// An array on the host.
#[derive(Clone)]
pub struct Input {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Input {
    /// Of F16 or F32.
    pub fn gaussian(dtype: DType, shape: &[usize], seed: u64) -> Result<Self> {
        let bytes = reference::narrow(dtype, &gaussian(shape.iter().product(), seed)?)?;
        Ok(Self { dtype, shape: shape.into(), bytes })
    }

    /// Of I32.
    pub fn positions(positions: Range<usize>) -> Self {
        let bytes =
            positions.clone().flat_map(|position| (position as i32).to_le_bytes()).collect();
        Self { dtype: DType::I32, shape: vec![positions.len()], bytes }
    }

    fn upload(&self, device: &Device) -> Result<Tensor> {
        let mut tensor = device.zeros(self.dtype, &self.shape)?;
        tensor.write_bytes(&self.bytes)?;
        Ok(tensor)
    }
}

/// Calls an op on its inputs.
pub type Op = fn(&Device, &[Tensor], &mut Tensor) -> qgemm::Result<()>;

pub struct OpCase<'a> {
    pub suite: &'static str,
    pub name: String,
    pub op: Op,
    /// The output has the type and the shape of the first.
    pub inputs: &'a [&'a Input],
    /// What each of PyTorch's implementations is called in the report, and in the script.
    pub peers: &'a [(&'static str, &'static str)],
    pub rotation: Rotation,
    pub flops: usize,
    /// The most that a result may be off from the `cpu` device's.
    pub most_nmse: f64,
    /// The part of each input and of the result that is checked, where the whole would take too long.
    pub checked_part: fn(Tensor) -> qgemm::Result<Tensor>,
}

impl OpCase<'_> {
    /// Reports the time of each implementation, and fails if one is wrong.
    pub fn run(
        &self,
        device: &Device,
        torch: Option<&mut Torch>,
        report: &mut Report,
    ) -> Result<()> {
        let (Self { suite, name, flops, .. }, first) = (self, self.inputs[0]);
        let cpu = Device::open(DeviceSpec::Cpu)?;
        let inputs: Vec<_> =
            self.upload(&cpu)?.into_iter().map(self.checked_part).collect::<Result<_, _>>()?;
        let mut expected = (self.checked_part)(self.poisoned_output(&cpu)?)?;
        (self.op)(&cpu, &inputs, &mut expected)?;
        let expected = download(&expected)?;

        let bytes = self.inputs.iter().chain([&first]).map(|input| input.bytes.len()).sum();
        let mut record = |implementation, (time, result): (Duration, Vec<u8>)| {
            let result = Input { dtype: first.dtype, shape: first.shape.clone(), bytes: result }
                .upload(&cpu)?;
            let is_finite = download(&result)?.iter().all(|value| value.is_finite());
            let error = Accuracy::of(&download(&(self.checked_part)(result)?)?, &expected)?;
            ensure!(
                is_finite && error.nmse < self.most_nmse,
                "{implementation} is wrong on {name}: {error:?}"
            );
            let (series, case, flops) = (name.clone(), name.clone(), *flops);
            report.add(Measurement { suite, series, case, implementation, time, bytes, flops })
        };
        record("qgemm", self.time(device)?)?;
        let Some(torch) = torch else { return Ok(()) };
        self.peers.iter().try_for_each(|&(implementation, operator)| {
            let outcome = torch.time(operator, self.inputs, self.rotation, first.bytes.len());
            record(implementation, outcome.with_context(|| format!("PyTorch failed on {name}"))?)
        })
    }

    /// The median time of one call, and what the last of the timed calls wrote.
    fn time(&self, device: &Device) -> Result<(Duration, Vec<u8>)> {
        let Rotation { copies, calls } = self.rotation;
        let copies = (0..copies).map(|_| self.upload(device)).collect::<Result<Vec<_>>>()?;
        let mut y = self.poisoned_output(device)?;
        let graph = device.capture(|device| {
            copies
                .iter()
                .cycle()
                .take(calls)
                .try_for_each(|inputs| (self.op)(device, inputs, &mut y))
        })?;
        Ok((median_time(|| graph.time())? / calls as u32, y.to_bytes()?))
    }

    fn upload(&self, device: &Device) -> Result<Vec<Tensor>> {
        self.inputs.iter().map(|input| input.upload(device)).collect()
    }

    /// Full of NaN, so that a value that is never written can't pass.
    fn poisoned_output(&self, device: &Device) -> Result<Tensor> {
        let mut y = device.zeros(self.inputs[0].dtype, &self.inputs[0].shape)?;
        y.fill_bytes(0xFF)?;
        Ok(y)
    }
}
