//! Matmuls that overlap on the GPU, and reuse two buffers, must give what they give one at a time.

use anyhow::Result;
use qgemm::marlin::{self, GroupSize};
use qgemm::{DType, Device, MatmulKernel, Weight, reference};
use workload::{download, gaussian, upload_as};

use crate::oracle::{Matrix, options, poisoned};

crate::cases! {
    Kernels: on_both_layouts_of_blocks, on_marlins_format;
}

/// A square matrix whose size keeps the activations near 1 through any number of layers.
fn values(width: usize) -> Result<Vec<f32>> {
    Ok(gaussian(width * width, 17)?.iter().map(|value| value / (width as f32).sqrt()).collect())
}

fn on_both_layouts_of_blocks(device: &Device) -> Result<()> {
    let width = if device.info().gpu.is_some() { 1024 } else { 256 };
    let bytes = reference::quantize(DType::Q4_0, &values(width)?)?;
    check(
        device,
        &Matrix { dtype: DType::Q4_0, shape: [width, width], bytes }.upload(device)?,
        DType::F32,
    )
}

/// The second width needs padding, and so a launch that copies the activations.
fn on_marlins_format(device: &Device) -> Result<()> {
    let widths = if device.info().gpu.is_some() { [1024, 1000] } else { [128, 40] };
    widths.into_iter().try_for_each(|width| {
        let matrix =
            marlin::Matrix::quantize(&values(width)?, [width, width], GroupSize::G32, DType::F16)?;
        check(device, &[device.upload_marlin(&matrix)?], DType::F16)
    })
}

/// Every kernel follows every other.
fn check(device: &Device, weights: &[Weight], dtype: DType) -> Result<()> {
    let on = |w| device.matmul_kernels(w).into_iter().map(move |kernel| (w, kernel));
    let all: Vec<_> =
        weights.iter().flat_map(on).filter(|&(_, kernel)| kernel != MatmulKernel::Plain).collect();
    let layers: Vec<_> =
        all.iter().flat_map(|&first| all.iter().flat_map(move |&second| [first, second])).collect();
    let shape = [1, weights[0].columns()];
    let run = |device: &Device, waits: bool| {
        let mut x = upload_as(device, dtype, &gaussian(shape[1], 18)?, &shape)?;
        let mut y = poisoned(device, dtype, &shape).expect("there is room for one token");
        for &(w, kernel) in &layers {
            device.matmul_with(&x, w, &mut y, &options(Some(kernel)))?;
            if waits {
                device.synchronize()?;
            }
            std::mem::swap(&mut x, &mut y);
        }
        qgemm::Result::Ok(x)
    };

    let expected = download(&run(device, true)?)?;
    assert!(
        expected.iter().all(|value| value.is_finite())
            && expected.iter().any(|&value| value != 0.0)
    );
    let mut last = None;
    device.capture(|device| run(device, false).map(|x| last = Some(x)))?.launch()?;
    assert_eq!(last.as_ref().map(download).transpose()?, Some(expected));
    Ok(())
}
