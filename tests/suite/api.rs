//! The library around the kernels: tensors, weights, graphs, threads, and errors that name their cause.

use std::fmt::Debug;

use anyhow::Result;
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, DeviceSpec, Error, MatmulKernel, WEIGHT_TYPES, Weight, f16};
use rayon::prelude::*;
use workload::gaussian;

use crate::oracle::{Matrix, Oracle, check_product, kernels, options};

crate::cases! {
    Everywhere: transposed_views, weights_come_back_as_they_went, views_share_memory, bad_tensors_are_refused,
        bad_matmuls_are_refused, bad_conversions_are_refused, running_out_of_memory, graphs_keep_their_tensors,
        only_a_gpu_has_a_clock, many_threads_share_a_device;
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: qgemm::Result<T>, cause: &str) {
    let message = outcome.expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} should say {cause:?}");
}

fn weights_come_back_as_they_went(device: &Device) -> Result<()> {
    // The last is larger than what is repacked at a time.
    let shapes =
        WEIGHT_TYPES.iter().map(|&dtype| (dtype, [35, 768])).chain([(DType::Q8_0, [4100, 4096])]);
    for (dtype, shape) in shapes {
        let matrix = Matrix::real(dtype, shape, 1)?;
        for w in matrix.upload(device)? {
            assert!(w.to_bytes()? == matrix.bytes, "{w:?}");
        }
    }
    Ok(())
}

fn views_share_memory(device: &Device) -> Result<()> {
    let whole = device.upload(&(0..24).map(|i| i as f32).collect::<Vec<_>>(), &[24])?;
    let mut view = whole.reshape(&[2, 3, 4])?.narrow(1, 1..3)?.narrow(2, 2..3)?;
    assert_eq!(
        (view.shape(), view.to_vec::<f32>()?),
        (&[2, 2, 1][..], vec![6.0, 10.0, 18.0, 22.0])
    );
    view.write(&[-1.0_f32; 4])?;
    let expected: Vec<_> =
        (0..24).map(|i| if [6, 10, 18, 22].contains(&i) { -1.0 } else { i as f32 }).collect();
    assert_eq!(whole.to_vec::<f32>()?, expected);
    assert!(view.narrow(0, 2..2)?.to_bytes()?.is_empty());
    assert_eq!(device.upload(&[5.0_f32], &[])?.to_vec::<f32>()?, [5.0]);
    Ok(())
}

fn bad_tensors_are_refused(device: &Device) -> Result<()> {
    assert_refused(
        device.zeros(DType::Q4_0, &[2, 33]),
        "rows of 33 values are not whole Q4_0 blocks of 32",
    );
    assert_refused(device.zeros(DType::F32, &[1; 5]), "more than 4 dimensions");
    assert_refused(device.zeros(DType::F32, &[usize::MAX, 2, 0]), "too large");
    assert_refused(device.upload(&[0.0_f32; 5], &[2, 3]), "takes 24 bytes, not 20");

    let blocks = device.zeros(DType::Q4_0, &[2, 64])?;
    assert_refused(blocks.to_vec::<f16>(), "holds Q4_0, not F16");
    assert_refused(blocks.narrow(0, 1..3), "has no 1..3 in dimension 0");
    assert_refused(blocks.narrow(2, 0..1), "in dimension 2");
    assert_refused(blocks.narrow(1, 16..48), "not whole Q4_0 blocks");
    assert_refused(blocks.reshape(&[96]), "can't reshape [2, 64] to [96]");
    assert_refused(blocks.narrow(1, 0..32)?.reshape(&[64]), "gaps");
    assert_refused(blocks.transpose(0, 1), "can't transpose the rows of Q4_0 blocks");
    assert_refused(blocks.transpose(2, 0), "has no dimension 2");
    assert_refused(Weight::raw(blocks.reshape(&[128])?), "must be a matrix");
    assert_refused(
        device.upload_weight(TensorView::new("w", DType::Q8_K, &[1, 256], &[0; 292])?),
        "weights in Q8_K",
    );
    Ok(())
}

fn bad_matmuls_are_refused(device: &Device) -> Result<()> {
    let floats = |shape: &[usize]| device.zeros(DType::F32, shape);
    let w = Weight::raw(device.zeros(DType::Q4_0, &[32, 64])?)?;
    let (x, mut y) = (floats(&[2, 64])?, floats(&[2, 32])?);
    assert_refused(device.matmul(&floats(&[2, 32])?, &w, &mut y), "needs rows of 64 values");
    assert_refused(device.matmul(&floats(&[])?, &w, &mut y), "needs rows of 64 values");
    assert_refused(device.matmul(&x, &w, &mut floats(&[32, 2])?), "gives [2, 32]");
    assert_refused(
        device.matmul(&device.zeros(DType::Q8_0, &[2, 64])?, &w, &mut y),
        "activations in Q8_0",
    );
    assert_refused(
        device.matmul(&x, &w, &mut device.zeros(DType::Q8_0, &[2, 32])?),
        "product as Q8_0",
    );
    assert_refused(device.matmul(&x, &w, &mut x.narrow(1, 0..32)?), "overlaps x");
    assert_refused(
        device.matmul(&floats(&[2, 32])?, &Weight::raw(y.clone())?, &mut y.narrow(1, 0..2)?),
        "overlaps the weight",
    );
    assert_refused(
        device.matmul_with(&x, &w, &mut y, &options(Some(MatmulKernel::Float))),
        "`float`",
    );
    assert_refused(
        device.matmul_with(&x, &w, &mut y, &options(Some(MatmulKernel::Step7))),
        "`step7`",
    );

    let endless = Weight::raw(floats(&[0, 1 << 31])?)?;
    assert_refused(
        device.matmul(&floats(&[0, 1 << 31])?, &endless, &mut floats(&[0, 0])?),
        "at most 2147483647",
    );
    let foreign = Device::open(DeviceSpec::Cpu)?.zeros(DType::F32, &[2, 64])?;
    assert_refused(device.matmul(&foreign, &w, &mut y), "x was made by another Device");
    Ok(())
}

fn bad_conversions_are_refused(device: &Device) -> Result<()> {
    let tensor = |dtype| device.zeros(dtype, &[256]);
    let floats = tensor(DType::F32)?;
    assert_refused(
        device.quantize(&floats, &mut tensor(DType::Q4_K)?),
        "can't quantize to Q4_K; the choices are Q4_0",
    );
    assert_refused(device.quantize(&tensor(DType::F16)?, &mut tensor(DType::Q4_0)?), "from F16");
    assert_refused(
        device.quantize(&floats, &mut device.zeros(DType::Q4_0, &[32])?),
        "shape [256], but the output [32]",
    );
    assert_refused(
        device.dequantize(&tensor(DType::Q8_K)?, &mut tensor(DType::F32)?),
        "can't dequantize Q8_K",
    );
    assert_refused(device.dequantize(&floats, &mut floats.clone()), "overlaps");
    Ok(())
}

fn running_out_of_memory(device: &Device) -> Result<()> {
    let error = device.zeros(DType::F32, &[1 << 50]).expect_err("no device has four petabytes");
    assert!(matches!(error, Error::OutOfMemory { bytes, .. } if bytes == 4 << 50), "{error}");
    assert_eq!(
        device.upload(&[1.0_f32], &[1])?.to_vec::<f32>()?,
        [1.0],
        "the device should go on working"
    );
    Ok(())
}

fn graphs_keep_their_tensors(device: &Device) -> Result<()> {
    let matrix = Matrix::real(DType::Q5_0, [50, 64], 2)?;
    let twin = device.upload_weight(matrix.view()?)?;
    for kernel in kernels(device, &twin) {
        let (mut x, mut y) =
            (device.upload(&[1.0_f32; 128], &[2, 64])?, device.zeros(DType::F32, &[2, 50])?);
        let mut escaped = None;
        let graph = device.capture(|recorder| {
            escaped = Some(recorder.clone());
            assert_refused(recorder.capture(|_| Ok(())), "inside another capture");
            // The weight is dropped before the graph ever runs.
            let w = recorder.upload_weight(TensorView::new(
                "w",
                matrix.dtype,
                &matrix.shape,
                &matrix.bytes,
            )?)?;
            recorder.matmul_with(&x, &w, &mut y, &options(kernel))
        })?;
        assert_eq!(y.to_vec::<f32>()?, [0.0; 100], "capturing should run nothing");
        assert_refused(
            escaped.unwrap().quantize(&x, &mut device.zeros(DType::Q8_0, &[2, 64])?),
            "capture has ended",
        );
        for seed in [3, 4] {
            let values = gaussian(128, seed)?;
            x.write(&values)?;
            graph.launch()?;
            Oracle::new(&values, 2, &matrix)?.check(&y.to_vec()?, &x, &twin, kernel)?;
        }
    }
    Ok(())
}

fn only_a_gpu_has_a_clock(device: &Device) -> Result<()> {
    let (x, mut blocks) = (device.zeros(DType::F32, &[32])?, device.zeros(DType::Q4_0, &[32])?);
    let time = device.capture(|device| device.quantize(&x, &mut blocks))?.time();
    match device.info().gpu {
        Some(_) => assert!(!time?.is_zero()),
        None => assert_refused(time, "only a GPU can time"),
    }
    Ok(())
}

/// The threads are rayon's, which the simulator and the reference use too. Several kernels make
/// them share the device's scratch memory.
fn many_threads_share_a_device(device: &Device) -> Result<()> {
    let matrix = Matrix::real(DType::Q4_0, [48, 256], 5)?;
    let w = device.upload_weight(matrix.view()?)?;
    let kernels = kernels(device, &w);
    // Racecheck looks inside each launch, and loses track of them if several threads call the driver.
    let threads = if crate::is_under_racecheck() { 1 } else { 8 };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    pool.install(|| {
        (0..48).into_par_iter().try_for_each(|job| {
            let (m, kernel) = (1 + job % 5, kernels[job % kernels.len()]);
            check_product(device, &gaussian(m * 256, job as u64)?, &matrix, &w, kernel)
        })
    })
}

fn transposed_views(device: &Device) -> Result<()> {
    let whole = device.upload(&(0..12).collect::<Vec<i32>>(), &[2, 3, 2])?;
    assert_eq!(whole.transpose(0, 1)?.to_vec::<i32>()?, [0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11]);
    assert_eq!(whole.transpose(1, 2)?.to_vec::<i32>()?, [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]);
    assert_refused(whole.transpose(0, 1)?.reshape(&[12]), "transposed");
    whole.transpose(0, 2)?.narrow(0, 1..2)?.write(&[-1, -2, -3, -4, -5, -6])?;
    assert_eq!(whole.to_vec::<i32>()?, [0, -1, 2, -3, 4, -5, 6, -2, 8, -4, 10, -6]);

    let (x, mut y) = (device.zeros(DType::F32, &[32, 32])?, device.zeros(DType::Q8_0, &[32, 32])?);
    assert_refused(device.quantize(&x.transpose(0, 1)?, &mut y), "is transposed; copy it first");
    Ok(())
}
