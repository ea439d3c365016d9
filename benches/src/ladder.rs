//! The `ladder` suite: each step of the 4-bit ladder with one token, and each rung of the f32 ladder
//! on one large product.

use anyhow::Result;
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, MatmulKernel};
use workload::{Marlin128, Rotation, real_weights};

use crate::case::{Case, repacked_copies};
use crate::cublas::Cublas;
use crate::report::{CUBLAS_F32, Report};

/// M, N and K.
const SIZE: usize = 4096;

/// All but the top one, which is the library's choice.
const LOWER_RUNGS: [(&str, MatmulKernel); 5] = [
    ("naive", MatmulKernel::SgemmNaive),
    ("coalesced", MatmulKernel::SgemmCoalesced),
    ("tiled", MatmulKernel::SgemmTiled),
    ("strips", MatmulKernel::SgemmStrips),
    ("registers", MatmulKernel::SgemmRegisters),
];

pub fn run_4_bit(device: &Device, shapes: &[[usize; 2]], report: &mut Report) -> Result<()> {
    use MatmulKernel::{Step1, Step2, Step3, Step4, Step5, Step6, Step7};
    for &shape in shapes {
        let matrix = Marlin128::real(shape, 1)?;
        let case = Case::new("ladder", matrix.source()?, 1)?;
        for same_layout in [&[Step1, Step2, Step3, Step4, Step5][..], &[Step6, Step7]] {
            let copies = repacked_copies(device, case.w, Some(same_layout[0]))?;
            for &step in same_layout.iter().filter(|step| Some(step.tier()) <= device.info().tier) {
                case.record(report, step.name(), case.time_qgemm(device, &copies, Some(step))?)?;
            }
        }
    }
    Ok(())
}

pub fn run_f32(device: &Device, cublas: Option<&Cublas>, report: &mut Report) -> Result<()> {
    let bytes = real_weights(DType::F32, [SIZE; 2], 1)?;
    let w = TensorView::new("w", DType::F32, &[SIZE; 2], &bytes)?.into();
    let (mut case, copies) = (Case::new("ladder", w, SIZE)?, repacked_copies(device, w, None)?);

    // These are so slow that neither the start of a graph nor a warm cache shows in a single call.
    let usual = std::mem::replace(&mut case.rotation, Rotation { copies: 1, calls: 1 });
    for (name, rung) in LOWER_RUNGS {
        case.record(report, name, case.time_qgemm(device, &copies, Some(rung))?)?;
    }
    case.rotation = usual;
    case.record(report, "qgemm", case.time_qgemm(device, &copies, None)?)?;
    cublas.map_or(Ok(()), |cublas| case.record(report, CUBLAS_F32, cublas.time_matmul(&case)?))
}
