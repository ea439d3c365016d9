//! The `sweep` suite: one matrix at many batch sizes, to show any step where the kernel changes.

use anyhow::Result;
use qgemm::gguf::TensorView;
use qgemm::{DType, Device};
use workload::real_weights;

use crate::case::{Case, repacked_copies};
use crate::llama_cpp::LlamaCpp;
use crate::report::{LLAMA_CPP, Report};

/// Its name in the results.
pub const SUITE: &str = "sweep";

/// A feed-forward matrix of an 8B Llama.
const SHAPE: [usize; 2] = [14336, 4096];
/// Both sides of the sizes at which tiles fill up, and some sizes in between.
const BATCHES: [usize; 32] = [
    1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 97, 127, 128, 129,
    192, 193, 255, 256, 257, 384, 512,
];
/// Fewer times round the copies than other suites go, since there are so many cases.
const MOST_ROUNDS: usize = 4;

pub fn run(device: &Device, llama_cpp: Option<&LlamaCpp>, report: &mut Report) -> Result<()> {
    let bytes = real_weights(DType::Q4_0, SHAPE, 1)?;
    let w = TensorView::new("w", DType::Q4_0, &SHAPE, &bytes)?.into();
    let copies = repacked_copies(device, w, None)?;
    for tokens in BATCHES {
        let mut case = Case::new(SUITE, w, tokens)?;
        case.rotation.calls = case.rotation.calls.min(MOST_ROUNDS * copies.len());
        case.record(report, "qgemm", case.time_qgemm(device, &copies, None)?)?;
        if let Some(llama_cpp) = llama_cpp {
            case.record(report, LLAMA_CPP, llama_cpp.time_matmul(&case)?)?;
        }
    }
    Ok(())
}
