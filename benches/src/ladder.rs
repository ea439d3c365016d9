//! The `ladder` suite: each rung of the f32 ladder, and cuBLAS, on one large product.

use anyhow::Result;
use qgemm::gguf::TensorView;
use qgemm::workload::{Rotation, real_weights};
use qgemm::{DType, Device, MatmulKernel};

use crate::case::{Case, repacked_copies};
use crate::cublas::Cublas;
use crate::report::{CUBLAS_F32, Report};

/// M, N and K.
const SIZE: usize = 4096;

/// All but the top one, which is the library's choice.
const LOWER_RUNGS: [(&str, MatmulKernel); 4] = [
    ("naive", MatmulKernel::SgemmNaive),
    ("coalesced", MatmulKernel::SgemmCoalesced),
    ("tiled", MatmulKernel::SgemmTiled),
    ("registers", MatmulKernel::SgemmRegisters),
];

pub fn run(device: &Device, cublas: Option<&Cublas>, report: &mut Report) -> Result<()> {
    let bytes = real_weights(DType::F32, [SIZE; 2], 1)?;
    let w = TensorView::new("w", DType::F32, &[SIZE; 2], &bytes)?;
    let (mut case, copies) = (Case::new("ladder", w, SIZE)?, repacked_copies(device, w)?);

    // These are so slow that neither the start of a graph nor a warm cache shows in a single call.
    let usual = std::mem::replace(&mut case.rotation, Rotation { copies: 1, calls: 1 });
    for (name, rung) in LOWER_RUNGS {
        case.record(report, name, case.time_qgemm(device, &copies, Some(rung))?)?;
    }
    case.rotation = usual;
    case.record(report, "qgemm", case.time_qgemm(device, &copies, None)?)?;
    cublas.map_or(Ok(()), |cublas| case.record(report, CUBLAS_F32, cublas.time_matmul(&case)?))
}
