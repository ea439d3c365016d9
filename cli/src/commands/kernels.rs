//! `qgemm kernels`: what can run, and on which types.

use std::fmt;

use anyhow::{Context, Result};
use qgemm::{
    AttentionKernel, DEQUANTIZABLE_TYPES, DType, DeviceSpec, MatmulKernel, QUANTIZABLE_TYPES,
    WEIGHT_TYPES, WeightFormat,
};
use serde::Serialize;
use workload::rungs::RUNGS;

use crate::console::Console;
use crate::device::DeviceChoice;
use crate::problem::{Inputs, Name, Problem};
use crate::table::Align::Left;
use crate::table::Table;
use crate::text::listed;

/// The arguments of `qgemm kernels`.
#[derive(clap::Args)]
#[command(mut_group("Inputs", |group| group.requires("ptx")))]
pub struct Args {
    /// Print the PTX of this kernel or operator, for the device's tier and these inputs
    #[arg(long, value_name = "KERNEL")]
    ptx: Option<Name>,

    #[command(flatten)]
    inputs: Inputs,
}

/// Prints one kernel's PTX, or else the list.
pub fn run(args: &Args, device: DeviceChoice, console: Console) -> Result<()> {
    let Some(name) = args.ptx else { return list(console) };
    let problem = Problem::new(name, &args.inputs)?;
    let (_, tier) = device.open_for_kernels()?;
    // The library picks an instance by type and shape, and may launch helpers around it.
    let simulator = launch::Device::open_with_tier(DeviceSpec::Sim, tier)?;
    let launches = simulator.capture(|stream| problem.call(stream))?.launches()?;
    let launched = Vec::from_iter(launches.into_iter().map(|(kernel, _)| kernel));
    let function = name.as_str().replace('-', "_");
    let named = launched.iter().find(|kernel| kernel.name().starts_with(&function));
    let kernel = named.or(launched.last()).context("it launches no kernel")?;
    console.print(&Assembly { entry: kernel.name(), tier: tier.name(), ptx: kernel.ptx(tier)? })
}

#[derive(Serialize)]
struct Assembly {
    entry: &'static str,
    tier: &'static str,
    ptx: String,
}

impl fmt::Display for Assembly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.ptx.trim_end().replace('\t', "    "))
    }
}

/// Lists the kernels of matmul and attention, and the types that can be quantized and dequantized.
fn list(console: Console) -> Result<()> {
    let formats = || WEIGHT_TYPES.iter().map(|&dtype| dtype.into()).chain([WeightFormat::Marlin]);
    let describe = |&kernel: &MatmulKernel| Kernel {
        name: kernel.name(),
        types: formats()
            .filter(|&format| kernel.supports(format))
            .map(WeightFormat::name)
            .collect(),
        idea: kernel.summary(),
    };
    console.print(&Report {
        matmul: MatmulKernel::ALL.iter().map(describe).collect(),
        attention: AttentionKernel::ALL
            .iter()
            .map(|kernel| Idea { name: kernel.name(), idea: kernel.summary() })
            .collect(),
        rungs: RUNGS.iter().map(|rung| Idea { name: rung.name, idea: rung.idea }).collect(),
        quantize: names(QUANTIZABLE_TYPES),
        dequantize: names(DEQUANTIZABLE_TYPES),
    })
}

fn names(types: &[DType]) -> Vec<&'static str> {
    types.iter().map(|dtype| dtype.name()).collect()
}

#[derive(Serialize)]
struct Report {
    matmul: Vec<Kernel>,
    attention: Vec<Idea>,
    rungs: Vec<Idea>,
    quantize: Vec<&'static str>,
    dequantize: Vec<&'static str>,
}

#[derive(Serialize)]
struct Kernel {
    name: &'static str,
    types: Vec<&'static str>,
    idea: &'static str,
}

#[derive(Serialize)]
struct Idea {
    name: &'static str,
    idea: &'static str,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([("matmul", Left), ("weight types", Left), ("idea", Left)]);
        for Kernel { name, types, idea } in &self.matmul {
            table.push([name, &types.join(" "), idea]);
        }
        writeln!(f, "{table}")?;
        for (heading, kernels) in
            [("attention", &self.attention), ("the course's rungs", &self.rungs)]
        {
            let mut table = Table::new([(heading, Left), ("idea", Left)]);
            kernels.iter().for_each(|Idea { name, idea }| table.push([name, idea]));
            writeln!(f, "{table}")?;
        }
        writeln!(f, "quantize writes   {}", listed(&self.quantize))?;
        writeln!(f, "dequantize reads  {}", listed(&self.dequantize))
    }
}
