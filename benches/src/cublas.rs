//! cuBLAS's GEMM, with activations and outputs in the type of the weights, and sums in f32.

use anyhow::{Result, bail};
use bytemuck::cast_slice;
use libloading::Library;
use qgemm::{DType, Device, Tensor, f16, reference};

use crate::case::{Case, Outcome};
use crate::ffi::{Handle, Owned, call, functions};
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

/// An address in the GPU's memory.
type Address = usize;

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

    /// For F32 and F16 weights.
    pub fn time_matmul(&self, case: &Case<'_>) -> Result<Outcome> {
        let (device, dtype, [m, n, k]) = (self.workspace.device(), case.w.dtype(), case.shape());
        let poison = vec![f32::NAN; m * n];
        let (element, [x, y]) = match dtype {
            DType::F32 => (REAL_F32, [&case.x, &poison].map(|values| cast_slice(values).to_vec())),
            DType::F16 => (REAL_F16, [&case.x, &poison].map(|values| to_f16_bytes(values))),
            _ => bail!("cuBLAS isn't measured on {dtype} weights"),
        };
        let upload = |bytes: &[u8], shape: [usize; 2]| {
            let mut tensor = device.zeros(dtype, &shape)?;
            tensor.write_bytes(bytes).map(|()| tensor)
        };
        let (x, y) = (upload(&x, [m, k])?, upload(&y, [m, n])?);
        let copies: Vec<_> = (0..case.rotation.copies)
            .map(|_| device.upload_tensor(case.w))
            .collect::<Result<_, _>>()?;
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
        let calls = case.rotation.calls;
        let time = self.stream.time(|| copies.iter().cycle().take(calls).try_for_each(multiply))?;
        Ok((time / calls as u32, reference::dequantize(dtype, &y.to_bytes()?)?))
    }
}

fn address(tensor: &Tensor) -> Address {
    tensor.global::<u8>().address()
}

fn to_f16_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect()
}
