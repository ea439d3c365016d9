//! The `rungs` suite: the course's ladders, other than the two of the `ladder` suite.

use anyhow::{Context, Result};
use qgemm::launch::Device;
use workload::rungs::{Ladder, RUNGS, Task};

use crate::report::{Measurement, Report};

pub fn run(device: &Device, report: &mut Report) -> Result<()> {
    for ladder in Ladder::ALL {
        let size = ladder.size_to_time();
        let (mut task, case) = (Task::new(device, ladder, size)?, ladder.describe(size));
        let rungs = RUNGS.iter().filter(|rung| rung.ladder == ladder);
        for rung in rungs.filter(|rung| Some(rung.tier) <= device.info().tier) {
            task.poison()?;
            let time = device.time(|device| task.launch(device, rung))?;
            task.check().context(rung.name)?;
            report.add(Measurement {
                suite: "rungs",
                series: case.clone(),
                case: case.clone(),
                implementation: rung.name,
                time,
                bytes: task.bytes(),
                flops: ladder.operations(size).unwrap_or(0),
            })?;
        }
    }
    Ok(())
}
