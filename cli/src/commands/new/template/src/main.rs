//! Runs the kernel on the GPU, or on the simulator if there is none, and then profiles it.

mod saxpy;

use std::fs;

use anyhow::{Result, ensure};
use launch::Device;

fn main() -> Result<()> {
    let device = Device::from_env()?;
    let (a, [x, y]) = (2.5, saxpy::inputs(100_000));
    let found = saxpy::launch(&device, a, &x, &y)?.to_vec()?;
    ensure!(found == saxpy::reference(a, &x, &y), "saxpy is wrong");
    println!("saxpy is right on {}\n", device.info());

    let record = |device: &Device| saxpy::launch(device, a, &x, &y).map(drop);
    let report = launch::profile("saxpy", record)?;
    println!("{report}");
    fs::create_dir_all("profile")?;
    fs::write("profile/index.html", report.page())?;
    for (kernel, ptx) in report.ptx()? {
        fs::write(format!("profile/{kernel}.ptx"), ptx)?;
    }
    println!("The folder `profile` has the annotated source, and the PTX.");
    Ok(())
}
