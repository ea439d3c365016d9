//! cuBLAS's GEMM, with activations and outputs in the type of the weights, and sums in f32.

use anyhow::{Result, bail};

use libloading::Library;
use qgemm::gguf::TensorView;
use qgemm::{DType, Device, Tensor, reference};
use workload::{Precision, Rotation, download, poisoned_output, upload_as};

use crate::case::{Case, Outcome};
use crate::ffi::{Address, Handle, Owned, address, call, functions};
use crate::stream::Stream;

/// Newest first.
const LIBRARIES: [&str; 2] = ["libcublas.so.13", "libcublas.so.12"];
/// What cuBLAS's manual recommends for Hopper, and more than it does for older cards.
const WORKSPACE_BYTES: usize = 32 << 20;

const AS_IS: i32 = 0;
const TRANSPOSED: i32 = 1;
const REAL_F32: i32 = 0;
const REAL_F16: i32 = 2;
/// `CUBLAS_COMPUTE_32F`, which doesn't allow TF32.
const COMPUTE_F32: i32 = 68;
const DEFAULT_ALGORITHM: i32 = -1;

functions! {
    struct Api;
    fn cublasCreate_v2(*mut Handle) -> i32;
    fn cublasDestroy_v2(Handle) -> i32;
    fn cublasSetStream_v2(Handle, Handle) -> i32;
    fn cublasSetWorkspace_v2(Handle, Address, usize) -> i32;
    fn cublasGemmEx(
        Handle, i32, i32, i32, i32, i32,
        *const f32, Address, i32, i32, Address, i32, i32,
        *const f32, Address, i32, i32,
        i32, i32,
    ) -> i32;
}

pub struct Cublas {
    api: Api,
    /// It comes before what it uses, so that it is dropped first.
    handle: Owned<i32>,
    stream: Stream,
    workspace: Tensor,
}

impl Cublas {
    /// `None`, with a notice, if the system has no cuBLAS.
    pub fn load(device: &Device) -> Result<Option<Self>> {
        // SAFETY: the library is NVIDIA's, and made to be loaded.
        let Some(library) = LIBRARIES.iter().find_map(|&name| unsafe { Library::new(name) }.ok())
        else {
            eprintln!("cuBLAS is left out: put {} in LD_LIBRARY_PATH", LIBRARIES.join(" or "));
            return Ok(None);
        };
        let api = Api::find_in(library)?;
        let workspace = device.zeros(DType::F32, &[WORKSPACE_BYTES / size_of::<f32>()])?;
        let stream = Stream::new(device)?;
        // SAFETY: the stream and the workspace outlive the handle.
        unsafe {
            let handle =
                Owned::made_by(|handle| call!(api.cublasCreate_v2(handle)), api.cublasDestroy_v2)?;
            // In this order, since setting the stream forgets the workspace.
            call!(api.cublasSetStream_v2(handle.0, stream.handle()))?;
            call!(api.cublasSetWorkspace_v2(handle.0, address(&workspace), WORKSPACE_BYTES))?;
            Ok(Some(Self { api, handle, stream, workspace }))
        }
    }

    /// For F32 and F16 weights, and for the values of Marlin's format as F16s.
    pub fn time_matmul(&self, case: &Case<'_>) -> Result<Outcome> {
        let (device, [m, n, k]) = (self.workspace.device(), case.shape());
        let (dtype, element) = match (case.w.marlin, case.w.view.dtype()) {
            (Some(_), _) | (_, DType::F16) => (DType::F16, REAL_F16),
            (_, DType::F32) => (DType::F32, REAL_F32),
            (_, dtype) => bail!("cuBLAS isn't measured on {dtype} weights"),
        };
        let x = upload_as(device, dtype, &case.x, &[m, k])?;
        let y = poisoned_output(&x, n)?;
        let bytes = reference::narrow(
            dtype,
            &reference::dequantize(case.w.view.dtype(), case.w.view.data())?,
        )?;
        let (w, rotation) =
            (TensorView::new("w", dtype, &[n, k], &bytes)?, Rotation::new(bytes.len(), m));
        let copies: Vec<_> =
            (0..rotation.copies).map(|_| device.upload_tensor(w)).collect::<Result<_, _>>()?;
        // The uploads are on another stream.
        device.synchronize()?;

        let (api, m, n, k) = (&self.api, i32::try_from(m)?, i32::try_from(n)?, i32::try_from(k)?);
        // cuBLAS takes matrices column by column, so it sees each of ours transposed: yᵀ = w · xᵀ.
        // SAFETY: the tensors have these shapes and this type, and outlive the timing.
        let multiply = |w: &Tensor| unsafe {
            let (w, x, y) = (address(w), address(&x), address(&y));
            call! { api.cublasGemmEx(
                self.handle.0, TRANSPOSED, AS_IS, n, m, k,
                &1.0, w, element, k, x, element, k,
                &0.0, y, element, n,
                COMPUTE_F32, DEFAULT_ALGORITHM,
            ) }
        };
        let calls = rotation.calls;
        let time = self.stream.time(|| copies.iter().cycle().take(calls).try_for_each(multiply))?;
        Ok((
            time / calls as u32,
            download(&y)?,
            if dtype == DType::F32 { Precision::F32 } else { Precision::F16 },
        ))
    }
}
