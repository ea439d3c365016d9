//! llama.cpp's CUDA `mul_mat`, called through ggml's C interface.

use std::ffi::c_char;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use qgemm::launch::median_time;
use qgemm::{DType, Device};

use crate::case::{Case, Outcome};
use crate::ffi::{Handle, Owned, c_path, functions};

#[repr(C)]
struct InitParams {
    mem_size: usize,
    mem_buffer: Handle,
    no_alloc: bool,
}

functions! {
    struct Ggml;
    fn ggml_log_set(extern "C" fn(i32, *const c_char, Handle), Handle);
    fn ggml_init(InitParams) -> Handle;
    fn ggml_free(Handle);
    fn ggml_tensor_overhead() -> usize;
    fn ggml_graph_overhead_custom(usize, bool) -> usize;
    fn ggml_new_tensor_2d(Handle, u32, i64, i64) -> Handle;
    fn ggml_mul_mat(Handle, Handle, Handle) -> Handle;
    fn ggml_new_graph_custom(Handle, usize, bool) -> Handle;
    fn ggml_build_forward_expand(Handle, Handle);
    fn ggml_backend_load(*const c_char) -> Handle;
    fn ggml_backend_reg_dev_get(Handle, usize) -> Handle;
    fn ggml_backend_dev_init(Handle, *const c_char) -> Handle;
    fn ggml_backend_free(Handle);
    fn ggml_backend_alloc_ctx_tensors(Handle, Handle) -> Handle;
    fn ggml_backend_buffer_set_usage(Handle, u32);
    fn ggml_backend_buffer_free(Handle);
    fn ggml_backend_tensor_set(Handle, *const u8, usize, usize);
    fn ggml_backend_tensor_get(Handle, *mut u8, usize, usize);
    fn ggml_backend_graph_compute_async(Handle, Handle) -> i32;
    fn ggml_backend_synchronize(Handle);
}

pub struct LlamaCpp {
    ggml: Ggml,
    device: Handle,
}

/// The one that was `named`, or else where llama.cpp is built by default. `None`, with a notice, if it isn't.
pub fn folder(named: Option<&Path>) -> Option<&Path> {
    let default = Path::new("target/peers/llama.cpp/build/bin");
    let found = named.or(default.exists().then_some(default));
    if found.is_none() {
        eprintln!("llama.cpp is left out: run benches/peers/llama-cpp to set it up");
    }
    found
}

/// Takes the lines of ggml's or llama.cpp's log, and drops all but the errors.
pub extern "C" fn print_errors(level: i32, text: *const c_char, _: Handle) {
    const ERROR: i32 = 4;
    if level == ERROR {
        // SAFETY: ggml passes a C string.
        eprint!("{}", unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy());
    }
}

impl LlamaCpp {
    /// From its [`folder`], if there is one.
    pub fn load(device: &Device, named: Option<&Path>) -> Result<Option<Self>> {
        let Some(folder) = folder(named) else { return Ok(None) };
        let number = device.info().gpu.as_ref().context("no GPU")?.number;
        Self::load_from(folder, number)
            .map(Some)
            .with_context(|| format!("can't load llama.cpp from {}", folder.display()))
    }

    /// Loads the libraries in `folder`, to run on the GPU with this `number`.
    fn load_from(folder: &Path, number: u32) -> Result<Self> {
        let folder = folder.canonicalize()?;
        let cuda = c_path(&folder.join("libggml-cuda.so"))?;
        // SAFETY: the user built these libraries to be run, and they are never unloaded.
        unsafe {
            let ggml = Ggml::find_in(Library::new(folder.join("libggml.so"))?)?;
            (ggml.ggml_log_set)(print_errors, null_mut());
            let registry = (ggml.ggml_backend_load)(cuda.as_ptr());
            ensure!(!registry.is_null(), "its CUDA backend doesn't load");
            let device = (ggml.ggml_backend_reg_dev_get)(registry, number as usize);
            Ok(Self { ggml, device })
        }
    }

    pub fn time_matmul(&self, case: &Case<'_>) -> Result<Outcome> {
        const USAGE_WEIGHTS: u32 = 1;
        let Self { ggml, device } = self;
        let [m, n, k] = case.shape().map(|size| size as i64);
        let (copies, calls) = (case.rotation.copies, case.rotation.calls);
        // SAFETY: each call gets objects that the ones before it have made, and sizes that match them.
        unsafe {
            let backend =
                Owned::new((ggml.ggml_backend_dev_init)(*device, null()), ggml.ggml_backend_free)?;
            let capacity = calls + copies + 2;
            let mem_size = capacity * (ggml.ggml_tensor_overhead)()
                + (ggml.ggml_graph_overhead_custom)(capacity, false);
            let context = || {
                Owned::new(
                    (ggml.ggml_init)(InitParams {
                        mem_size,
                        mem_buffer: null_mut(),
                        no_alloc: true,
                    }),
                    ggml.ggml_free,
                )
            };
            let (for_weights, for_rest) = (context()?, context()?);

            let weights: Vec<_> = (0..copies)
                .map(|_| (ggml.ggml_new_tensor_2d)(for_weights.0, case.w.view.dtype().id(), k, n))
                .collect();
            // Neighbouring calls read different tensors, so that none can reuse another's quantized input.
            let inputs =
                [(); 2].map(|()| (ggml.ggml_new_tensor_2d)(for_rest.0, DType::F32.id(), k, m));
            let graph = (ggml.ggml_new_graph_custom)(for_rest.0, capacity, false);
            let mut output = null_mut();
            for call in 0..calls {
                output = (ggml.ggml_mul_mat)(for_rest.0, weights[call % copies], inputs[call % 2]);
                (ggml.ggml_build_forward_expand)(graph, output);
            }

            let allocate = |context: &Owned| {
                Owned::new(
                    (ggml.ggml_backend_alloc_ctx_tensors)(context.0, backend.0),
                    ggml.ggml_backend_buffer_free,
                )
            };
            let buffers = [allocate(&for_weights)?, allocate(&for_rest)?];
            (ggml.ggml_backend_buffer_set_usage)(buffers[0].0, USAGE_WEIGHTS);
            let fill = |tensor, bytes: &[u8]| {
                (ggml.ggml_backend_tensor_set)(tensor, bytes.as_ptr(), 0, bytes.len())
            };
            weights.iter().for_each(|&tensor| fill(tensor, case.w.view.data()));
            inputs.iter().for_each(|&tensor| fill(tensor, bytemuck::cast_slice(&case.x)));

            let time = median_time(|| self.time_graph(backend.0, graph))? / calls as u32;
            let mut y = vec![f32::NAN; (m * n) as usize];
            (ggml.ggml_backend_tensor_get)(output, y.as_mut_ptr().cast(), 0, size_of_val(&y[..]));
            // Only its NMSE is looked at.
            Ok((time, y, workload::Precision::F16))
        }
    }

    /// ggml replays its graph as a CUDA graph, but on a stream that it keeps to itself, so the clock
    /// has to be the host's. Several replays in a row make the latency at either end negligible.
    ///
    /// # Safety
    ///
    /// `graph`'s tensors must be allocated on `backend`.
    unsafe fn time_graph(&self, backend: Handle, graph: Handle) -> Result<Duration> {
        const REPLAYS: u32 = 4;
        // SAFETY: the caller vouches for both.
        let replay =
            || unsafe { (self.ggml.ggml_backend_graph_compute_async)(backend, graph) } == 0;
        let start = Instant::now();
        ensure!((0..REPLAYS).all(|_| replay()), "ggml can't compute the graph");
        // SAFETY: as above.
        unsafe { (self.ggml.ggml_backend_synchronize)(backend) };
        Ok(start.elapsed() / REPLAYS)
    }
}
