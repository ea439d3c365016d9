//! Whole models on llama.cpp, called through the C interface of the version that `benches/peers` builds.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use models::Token;
use qgemm::Device;

use crate::ffi::{Handle, Owned, c_path, functions};
use crate::llama_cpp::print_errors;

/// Room for the fields of a struct that keep their defaults. A struct this large is passed in memory, where
/// spare bytes at its end do no harm, so only the first fields have to be spelled out.
type Defaults = MaybeUninit<[u64; 128]>;

#[repr(C)]
struct ModelParams {
    /// A list that ends with null.
    devices: *const Handle,
    rest: Defaults,
}

#[repr(C)]
struct ContextParams {
    n_ctx: u32,
    n_batch: u32,
    rest: Defaults,
}

#[repr(C)]
struct Batch {
    n_tokens: i32,
    token: *const Token,
    /// `embd`, `pos`, `n_seq_id` and `seq_id`. Without them, the tokens continue the one text.
    absent: [Handle; 4],
    /// Whether each token's logits are wanted.
    logits: *const bool,
}

functions! {
    struct Llama;
    fn ggml_backend_load(*const c_char) -> Handle;
    fn ggml_backend_dev_by_name(*const c_char) -> Handle;
    fn llama_log_set(extern "C" fn(i32, *const c_char, Handle), Handle);
    fn llama_model_default_params() -> ModelParams;
    fn llama_model_load_from_file(*const c_char, ModelParams) -> Handle;
    fn llama_model_free(Handle);
    fn llama_model_get_vocab(Handle) -> Handle;
    fn llama_vocab_n_tokens(Handle) -> i32;
    fn llama_context_default_params() -> ContextParams;
    fn llama_init_from_model(Handle, ContextParams) -> Handle;
    fn llama_free(Handle);
    fn llama_decode(Handle, Batch) -> i32;
    fn llama_get_logits_ith(Handle, i32) -> *const f32;
}

/// llama.cpp, ready to run models on one device.
pub struct Libllama {
    llama: Llama,
    /// Null for its CPU backend, which runs whatever no other device is given.
    gpu: Handle,
}

impl Libllama {
    /// Loads the libraries in `folder`: to run on CUDA if `device` is a GPU, and otherwise on the CPU.
    pub fn load(device: &Device, folder: &Path) -> Result<Self> {
        Self::load_from(folder, device.info().gpu.as_ref().map(|gpu| gpu.number))
            .with_context(|| format!("can't load llama.cpp from {}", folder.display()))
    }

    fn load_from(folder: &Path, gpu_number: Option<u32>) -> Result<Self> {
        let folder = folder.canonicalize()?;
        // SAFETY: the user built this library to be run, and it is never unloaded.
        let llama = Llama::find_in(unsafe { Library::new(folder.join("libllama.so")) }?)?;
        // SAFETY: the function takes any line of the log.
        unsafe { (llama.llama_log_set)(print_errors, null_mut()) };

        llama.device(c"CPU", &folder.join("libggml-cpu.so"))?;
        let gpu = match gpu_number {
            Some(number) => {
                let name = CString::new(format!("CUDA{number}"))?;
                llama.device(&name, &folder.join("libggml-cuda.so"))?
            }
            None => null_mut(),
        };
        Ok(Self { llama, gpu })
    }

    /// A row of logits for each of `tokens`, which the model at `path` is fed `at_once` at a time.
    pub fn logits(&self, path: &Path, tokens: &[Token], at_once: usize) -> Result<Vec<f32>> {
        let (llama, devices, path) = (&self.llama, [self.gpu, null_mut()], c_path(path)?);
        let (n_ctx, wanted) = (u32::try_from(tokens.len())?, vec![true; at_once]);
        // SAFETY: each call gets objects that the ones before it have made, and arrays that outlive it.
        unsafe {
            let loading =
                ModelParams { devices: devices.as_ptr(), ..(llama.llama_model_default_params)() };
            let model = (llama.llama_model_load_from_file)(path.as_ptr(), loading);
            ensure!(!model.is_null(), "llama.cpp can't load the model");
            let model = Owned::new(model, llama.llama_model_free)?;
            let vocab_size = (llama.llama_vocab_n_tokens)((llama.llama_model_get_vocab)(model.0));

            let running =
                ContextParams { n_ctx, n_batch: n_ctx, ..(llama.llama_context_default_params)() };
            let context =
                Owned::new((llama.llama_init_from_model)(model.0, running), llama.llama_free)?;
            let mut logits = Vec::new();
            for tokens in tokens.chunks(at_once) {
                let n_tokens = i32::try_from(tokens.len())?;
                let batch = Batch {
                    n_tokens,
                    token: tokens.as_ptr(),
                    absent: [null_mut(); 4],
                    logits: wanted.as_ptr(),
                };
                let status = (llama.llama_decode)(context.0, batch);
                ensure!(status == 0, "llama_decode failed with status {status}");
                for index in 0..n_tokens {
                    let row = (llama.llama_get_logits_ith)(context.0, index);
                    ensure!(!row.is_null(), "llama.cpp gave no logits");
                    logits.extend(std::slice::from_raw_parts(row, vocab_size as usize));
                }
            }
            Ok(logits)
        }
    }
}

impl Llama {
    /// The device called `name`, for which `backend` is loaded unless another suite has done that.
    fn device(&self, name: &CStr, backend: &Path) -> Result<Handle> {
        // SAFETY: it takes a C string.
        let find = || unsafe { (self.ggml_backend_dev_by_name)(name.as_ptr()) };
        if find().is_null() {
            // SAFETY: the user built this library to be run.
            unsafe { (self.ggml_backend_load)(c_path(backend)?.as_ptr()) };
        }
        let device = find();
        ensure!(!device.is_null(), "{} gives no device {name:?}", backend.display());
        Ok(device)
    }
}
