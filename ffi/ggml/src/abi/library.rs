//! The ggml that has loaded this backend.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;

use libloading::os::unix::{Library, RTLD_NOW};

use qgemm::DType;

use super::examples::{Examples, Understood};
use super::fallback::Declined;
use super::layout::{AnyBuffer, Api, Graph, InitParams, Tensor};
use super::ops::OPS;
use super::{TRIED, probe};

/// ggml's `ggml_context`, or any object that is only passed on.
pub type Handle = *const c_void;

macro_rules! functions {
    ($($name:ident: $signature:ty;)*) => {
        /// Its functions, without their `ggml_` prefix.
        pub struct Functions {
            $(pub $name: $signature,)*
        }

        impl Functions {
            fn find_in(library: &Library) -> Result<Self, String> {
                Ok(Self { $($name: {
                    let name = concat!("ggml_", stringify!($name));
                    // SAFETY: the signature is the same in every release.
                    *unsafe { library.get(name) }.map_err(|_| format!("there is no function {name}"))?
                },)* })
            }
        }
    };
}

functions! {
    abort: unsafe extern "C" fn(*const c_char, c_int, *const c_char, ...);
    op_name: unsafe extern "C" fn(c_int) -> *const c_char;
    op_desc: unsafe extern "C" fn(*const Tensor) -> *const c_char;
    // Its signature depends on the version.
    backend_buffer_init: unsafe extern "C" fn();
    backend_cpu_buffer_from_ptr: unsafe extern "C" fn(*mut c_void, usize) -> *mut AnyBuffer;
    backend_buffer_is_host: unsafe extern "C" fn(*const AnyBuffer) -> bool;
    nbytes: unsafe extern "C" fn(*const Tensor) -> usize;
    type_name: unsafe extern "C" fn(u32) -> *const c_char;
    type_size: unsafe extern "C" fn(u32) -> usize;
    blck_size: unsafe extern "C" fn(u32) -> i64;

    // The rest are for the probe.
    init: unsafe extern "C" fn(InitParams) -> Handle;
    free: unsafe extern "C" fn(Handle);
    new_tensor_2d: unsafe extern "C" fn(Handle, u32, i64, i64) -> *const Tensor;
    scale_inplace: unsafe extern "C" fn(Handle, *const Tensor, f32) -> *const Tensor;
    new_graph: unsafe extern "C" fn(Handle) -> *const Graph;
    build_forward_expand: unsafe extern "C" fn(*const Graph, *const Tensor);
    get_name: unsafe extern "C" fn(Handle) -> usize;
    get_data: unsafe extern "C" fn(Handle) -> usize;
    graph_nodes: unsafe extern "C" fn(Handle) -> usize;
    backend_get_device: unsafe extern "C" fn(Handle) -> usize;
    backend_dev_backend_reg: unsafe extern "C" fn(Handle) -> usize;
    backend_buft_get_device: unsafe extern "C" fn(Handle) -> usize;
    backend_buffer_get_type: unsafe extern "C" fn(Handle) -> usize;
    backend_buffer_get_usage: unsafe extern "C" fn(Handle) -> c_int;
}

pub struct Ggml {
    functions: Functions,
    pub api: Api,
    /// For each op that it builds as we expect, by its name.
    pub(super) understood: HashMap<&'static str, Understood>,
    pub declined: Declined,
    /// Whether it has ever asked if a node is worth its weights' trip to the GPU, which its user can forbid.
    pub(super) offers_offloading: AtomicBool,
}

impl Deref for Ggml {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

impl Ggml {
    /// Finds it in this process, or says why the backend can't work with it.
    pub fn find() -> Result<Self, String> {
        let (library, version) = loaded().ok_or_else(|| {
            format!(
                "this backend is for ggml {TRIED}, but finds no shared ggml that tells its version"
            )
        })?;
        let mut ggml = Self::probed(&library).map_err(|difference| {
            format!("this backend is for ggml {TRIED}, but was loaded by a ggml {version} in which {difference}")
        })?;
        for op in OPS {
            match Examples::of(&ggml, &library, op.name, op.examples) {
                Some(understood) => _ = ggml.understood.insert(op.name, understood),
                None => eprintln!(
                    "qgemm: ggml {version} builds {} in another way than this backend knows, so a model that has it will run it elsewhere, more slowly",
                    op.name
                ),
            }
        }
        Ok(ggml)
    }

    fn probed(library: &Library) -> Result<Self, String> {
        let functions = Functions::find_in(library)?;
        let ggml = Self {
            api: probe::api_of(&functions)?,
            functions,
            understood: HashMap::new(),
            declined: Declined::default(),
            offers_offloading: AtomicBool::new(false),
        };
        probe::check_slots(library, ggml.api)?;
        probe::check_a_graph(&ggml).map(|()| ggml)
    }

    /// The type of a tensor, unless this ggml means another by its id.
    pub fn dtype_of(&self, tensor: &Tensor) -> Option<DType> {
        let id = tensor.r#type;
        // SAFETY: the id is one of ggml's own, and names are C strings.
        let (name, values, bytes) = unsafe {
            (CStr::from_ptr((self.type_name)(id)), (self.blck_size)(id), (self.type_size)(id))
        };
        DType::from_id(id).filter(|dtype| {
            name.to_bytes().eq_ignore_ascii_case(dtype.name().as_bytes())
                && (values as usize, bytes) == (dtype.block_values(), dtype.block_bytes())
        })
    }

    /// Lends `work` a context with room for a small graph, whose tensors get no memory.
    pub(super) fn with_context<T>(&self, work: impl FnOnce(Handle) -> T) -> T {
        // SAFETY: the context is made here, and freed once.
        unsafe {
            let context = (self.init)(InitParams {
                mem_size: 1 << 20,
                mem_buffer: null_mut(),
                no_alloc: true,
            });
            let outcome = work(context);
            (self.free)(context);
            outcome
        }
    }
}

/// The library that has ggml's functions, and its version. It stays loaded, since it is the caller.
fn loaded() -> Option<(Library, String)> {
    const RTLD_NOLOAD: c_int = if cfg!(target_os = "macos") { 16 } else { 4 };
    // A program that loads ggml at run time, as Python does, may have kept its names out of sight.
    let hidden = ["libggml-base.so.1", "libggml-base.so.0", "libggml-base.so"].into_iter();
    // SAFETY: it loads nothing new, so no initialiser runs.
    let hidden =
        hidden.filter_map(|name| unsafe { Library::open(Some(name), RTLD_NOW | RTLD_NOLOAD) }.ok());
    [Library::this()].into_iter().chain(hidden).find_map(|library| {
        // SAFETY: in every release that has this function, it returns a C string.
        let version = unsafe {
            let version =
                library.get::<unsafe extern "C" fn() -> *const c_char>("ggml_version").ok()?;
            CStr::from_ptr(version()).to_string_lossy().into_owned()
        };
        Some((library, version))
    })
}
