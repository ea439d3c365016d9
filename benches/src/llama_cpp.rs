//! llama.cpp's CUDA `mul_mat` and `mul_mat_id`, called through ggml's C interface.

use std::ffi::c_char;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use qgemm::gguf::TensorView;
use qgemm::launch::median_time;
use qgemm::{DType, Device};
use workload::{Precision, Rotation};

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
    fn ggml_new_tensor_3d(Handle, u32, i64, i64, i64) -> Handle;
    fn ggml_mul_mat(Handle, Handle, Handle) -> Handle;
    fn ggml_mul_mat_id(Handle, Handle, Handle, Handle) -> Handle;
    fn ggml_new_graph_custom(Handle, usize, bool) -> Handle;
    fn ggml_build_forward_expand(Handle, Handle);
    fn ggml_backend_load(*const c_char) -> Handle;
    fn ggml_backend_reg_dev_get(Handle, usize) -> Handle;
    fn ggml_backend_dev_supports_op(Handle, Handle) -> bool;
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

/// The calls that are timed together.
pub struct Products<'a> {
    /// A matrix, or a stack of experts.
    pub w: TensorView<'a>,
    pub x: &'a [f32],
    /// With experts, the ids of each call.
    pub choices: &'a [Vec<i32>],
    pub rotation: Rotation,
}

impl Products<'_> {
    /// M, the products of each token, N and K.
    pub fn shape(&self) -> [usize; 4] {
        let &[.., n, k] = self.w.shape() else { unreachable!("weights have rows") };
        let m = self.x.len() / k;
        [m, self.choices.first().map_or(1, |ids| ids.len() / m), n, k]
    }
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

    /// Whether its CUDA backend multiplies weights of this type.
    pub fn takes(&self, dtype: DType) -> Result<bool> {
        let (ggml, side) = (&self.ggml, 256);
        // SAFETY: the context has room for the three tensors, and outlives them.
        unsafe {
            let context = self.context(3 * (ggml.ggml_tensor_overhead)())?;
            let [w, x] = [dtype, DType::F32]
                .map(|dtype| (ggml.ggml_new_tensor_3d)(context.0, dtype.id(), side, side, 1));
            Ok((ggml.ggml_backend_dev_supports_op)(
                self.device,
                (ggml.ggml_mul_mat)(context.0, w, x),
            ))
        }
    }

    /// One whose tensors have no data yet.
    fn context(&self, mem_size: usize) -> Result<Owned> {
        let parameters = InitParams { mem_size, mem_buffer: null_mut(), no_alloc: true };
        // SAFETY: that is the function which frees it.
        unsafe { Owned::new((self.ggml.ggml_init)(parameters), self.ggml.ggml_free) }
    }

    pub fn time_matmul(&self, case: &Case<'_>) -> Result<Outcome> {
        let (time, y) = self.time(&Products {
            w: case.w.view,
            x: &case.x,
            choices: &[],
            rotation: case.rotation,
        })?;
        // Only its NMSE is looked at.
        Ok((time, y, Precision::F16))
    }

    /// The median time of one call, and what the last one wrote.
    pub fn time(&self, products: &Products<'_>) -> Result<(Duration, Vec<f32>)> {
        const USAGE_WEIGHTS: u32 = 1;
        let Self { ggml, device } = self;
        let &Products { w, x, choices, rotation: Rotation { copies, calls } } = products;
        let [m, used, n, k] = products.shape().map(|size| size as i64);
        let experts = w.shape().iter().rev().nth(2).map_or(1, |&count| count as i64);
        // SAFETY: each call gets objects that the ones before it have made, and sizes that match them.
        unsafe {
            let backend =
                Owned::new((ggml.ggml_backend_dev_init)(*device, null()), ggml.ggml_backend_free)?;
            let capacity = 2 * calls + copies + 2;
            let mem_size = capacity * (ggml.ggml_tensor_overhead)()
                + (ggml.ggml_graph_overhead_custom)(capacity, false);
            let (for_weights, for_rest) = (self.context(mem_size)?, self.context(mem_size)?);

            let tensor = |context: &Owned, dtype: DType, [a, b, c]: [i64; 3]| {
                (ggml.ggml_new_tensor_3d)(context.0, dtype.id(), c, b, a)
            };
            let weights = Vec::from_iter(
                (0..copies).map(|_| tensor(&for_weights, w.dtype(), [experts, n, k])),
            );
            let ids =
                Vec::from_iter(choices.iter().map(|_| tensor(&for_rest, DType::I32, [1, m, used])));
            let of_inputs = if ids.is_empty() { [1, m, k] } else { [m, 1, k] };
            // Neighbouring calls read different tensors, so that none can reuse another's quantized input.
            let inputs = [(); 2].map(|()| tensor(&for_rest, DType::F32, of_inputs));
            let graph = (ggml.ggml_new_graph_custom)(for_rest.0, capacity, false);
            let mut output = null_mut();
            for call in 0..calls {
                let (w, x) = (weights[call % copies], inputs[call % 2]);
                output = match ids.get(call) {
                    Some(&ids) => (ggml.ggml_mul_mat_id)(for_rest.0, w, x, ids),
                    None => (ggml.ggml_mul_mat)(for_rest.0, w, x),
                };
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
            weights.iter().for_each(|&tensor| fill(tensor, w.data()));
            inputs.iter().for_each(|&tensor| fill(tensor, bytemuck::cast_slice(x)));
            ids.iter()
                .zip(choices)
                .for_each(|(&tensor, ids)| fill(tensor, bytemuck::cast_slice(ids)));

            let time = median_time(|| self.time_graph(backend.0, graph))? / calls as u32;
            let mut y = vec![f32::NAN; (m * used * n) as usize];
            (ggml.ggml_backend_tensor_get)(output, y.as_mut_ptr().cast(), 0, size_of_val(&y[..]));
            Ok((time, y))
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
