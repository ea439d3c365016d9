//! The ggml that has loaded this backend.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::os::unix::{Library, RTLD_NOW};

use super::layout::{Buffer, BufferTable, BufferType, Graph, InitParams, Tensor};
use super::{VERSION, probe};

/// ggml's `ggml_context`, or any object that is only passed on.
pub type Handle = *const c_void;

macro_rules! functions {
    ($($name:ident: $signature:ty;)*) => {
        /// Its functions, without their `ggml_` prefix.
        #[derive(Clone, Copy)]
        pub struct Ggml {
            $(pub $name: $signature,)*
        }

        impl Ggml {
            fn find_in(library: &Library) -> Result<Self, String> {
                Ok(Self { $($name: {
                    let name = concat!("ggml_", stringify!($name));
                    // SAFETY: the signature is that of the release that has been checked for.
                    *unsafe { library.get(name) }.map_err(|_| format!("it has no function {name}"))?
                },)* })
            }
        }
    };
}

functions! {
    abort: unsafe extern "C" fn(*const c_char, c_int, *const c_char, ...);
    op_name: unsafe extern "C" fn(c_int) -> *const c_char;
    op_desc: unsafe extern "C" fn(*const Tensor) -> *const c_char;
    backend_buffer_init: unsafe extern "C" fn(*const BufferType, BufferTable, *mut c_void, usize) -> *mut Buffer;
    backend_cpu_buffer_from_ptr: unsafe extern "C" fn(*mut c_void, usize) -> *mut Buffer;

    // The rest are for the probe.
    type_name: unsafe extern "C" fn(u32) -> *const c_char;
    type_size: unsafe extern "C" fn(u32) -> usize;
    blck_size: unsafe extern "C" fn(u32) -> i64;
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

impl Ggml {
    /// Finds it in this process, or says why the backend can't work with it.
    pub fn find() -> Result<Self, String> {
        let (library, found) = loaded().ok_or_else(|| {
            format!("this backend is for ggml {VERSION}, but finds no shared ggml that tells its version")
        })?;
        let refusal = format!("this backend is for ggml {VERSION}, but was loaded by ggml {found}");
        if found != VERSION {
            return Err(refusal);
        }
        let checked = Self::find_in(&library).and_then(|ggml| probe::check(&ggml).map(|()| ggml));
        checked.map_err(|difference| format!("{refusal} from another commit: {difference}"))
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
