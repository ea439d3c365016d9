//! Results: a line for each as it comes, and at the end geometric means and CSV.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use qgemm::Device;
use serde::{Deserialize, Serialize};

pub const LLAMA_CPP: &str = "llama.cpp";
pub const CUBLAS_F16: &str = "cublas-f16";
pub const CUBLAS_F32: &str = "cublas-f32";
pub const HUMMING: &str = "humming";
pub const MARLIN: &str = "marlin";
pub const TORCH_FLASH: &str = "torch-flash";
pub const TORCH_CUDNN: &str = "torch-cudnn";
/// The implementations that ours are compared with.
const PEERS: [&str; 9] = [
    LLAMA_CPP,
    MARLIN,
    HUMMING,
    CUBLAS_F16,
    CUBLAS_F32,
    "torch",
    TORCH_FLASH,
    TORCH_CUDNN,
    "step2",
];

pub struct Measurement {
    pub suite: &'static str,
    /// What its geometric mean is taken over: a case without its shape, such as `q4_0 m=1`.
    pub series: String,
    pub case: String,
    pub implementation: &'static str,
    pub time: Duration,
    /// The fewest bytes that the op must move.
    pub bytes: usize,
    pub flops: usize,
}

impl Measurement {
    fn microseconds(&self) -> f64 {
        self.time.as_secs_f64() * 1e6
    }

    fn per_second(&self, amount: usize) -> f64 {
        amount as f64 / self.time.as_secs_f64()
    }
}

/// A row of the CSV file, whose headings are the fields' names.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub gpu: String,
    pub suite: String,
    pub case: String,
    pub implementation: String,
    pub median_us: String,
    bytes: usize,
    flops: usize,
}

pub struct Report {
    gpu: String,
    measurements: Vec<Measurement>,
}

impl Report {
    pub fn new(device: &Device) -> Result<Self> {
        let gpu = device.info().gpu.as_ref().context("no GPU")?.name.clone();
        Ok(Self { gpu, measurements: Vec::new() })
    }

    pub fn add(&mut self, measurement: Measurement) -> Result<()> {
        let Measurement { suite, case, implementation, bytes, flops, .. } = &measurement;
        let micros = measurement.microseconds();
        let (bandwidth, rate) = (measurement.per_second(*bytes), measurement.per_second(*flops));
        let limit = self.measurements.iter().find(|earlier| earlier.suite == "limit");
        let share =
            limit.map(|limit| format!("{:.1}%", 100.0 * bandwidth / limit.per_second(limit.bytes)));
        writeln!(
            io::stdout(),
            "{suite:<9} {case:<28} {implementation:<11} {micros:>9.2} us {:>6.0} GB/s {:>6} {:>6.1} TOP/s",
            bandwidth / 1e9,
            share.unwrap_or_default(),
            rate / 1e12,
        )?;
        self.measurements.push(measurement);
        Ok(())
    }

    pub fn csv(&self) -> Result<String> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        for measurement in &self.measurements {
            csv.serialize(Row {
                gpu: self.gpu.clone(),
                suite: measurement.suite.into(),
                case: measurement.case.clone(),
                implementation: measurement.implementation.into(),
                median_us: format!("{:.3}", measurement.microseconds()),
                bytes: measurement.bytes,
                flops: measurement.flops,
            })?;
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }

    pub fn print_summary(&self) {
        let mut series: Vec<Vec<&Measurement>> = Vec::new();
        for measurement in
            self.measurements.iter().filter(|measurement| measurement.suite != "limit")
        {
            let is_ours = |first: &Measurement| {
                first.suite == measurement.suite
                    && first.series == measurement.series
                    && first.implementation == measurement.implementation
            };
            match series.iter_mut().find(|members| is_ours(members[0])) {
                Some(members) => members.push(measurement),
                None => series.push(vec![measurement]),
            }
        }
        if !series.is_empty() {
            println!("\ngeometric means over the shapes");
        }
        for members in series {
            let mean = |of: &dyn Fn(&Measurement) -> Option<f64>| {
                let logarithms = members.iter().map(|member| Some(of(member)?.ln()));
                Some((logarithms.sum::<Option<f64>>()? / members.len() as f64).exp())
            };
            let rate =
                mean(&|member| Some(member.per_second(member.flops) / 1e12)).unwrap_or_default();
            let speedups = PEERS.map(|peer| {
                let ratio = mean(&|member| self.speedup(member, peer));
                ratio.map(|ratio| format!("  {ratio:.3}x {peer}")).unwrap_or_default()
            });
            let Measurement { suite, series, implementation, .. } = members[0];
            println!(
                "{suite:<9} {series:<14} {implementation:<11} {rate:>7.2} TOP/s{}",
                speedups.concat()
            );
        }
    }

    fn speedup(&self, ours: &Measurement, peer: &str) -> Option<f64> {
        let theirs = self.measurements.iter().find(|other| {
            other.suite == ours.suite && other.case == ours.case && other.implementation == peer
        })?;
        (!PEERS.contains(&ours.implementation)).then(|| theirs.time.div_duration_f64(ours.time))
    }
}
