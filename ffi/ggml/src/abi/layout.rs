//! ggml's structs and constants, each with a description that can be compared with its headers.

use std::ffi::{c_char, c_int, c_void};

/// A version of ggml's backend API. The third added some slots to the tables of buffers and of their types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// That of ggml before 1.0.
    V2 = 2,
    /// That of ggml 1.0.
    V3 = 3,
}

/// Runs `code` with `New` as the type that the slots which version 3 added have in `api`.
macro_rules! with_api {
    ($api:expr, $new:ident => $code:expr) => {
        match $api {
            $crate::abi::layout::Api::V2 => {
                type $new = ();
                $code
            }
            $crate::abi::layout::Api::V3 => {
                type $new = $crate::abi::layout::Unused;
                $code
            }
        }
    };
}

pub(crate) use with_api;

impl Api {
    /// Both, the newer first.
    pub const ALL: [Self; 2] = [Self::V3, Self::V2];

    /// Every struct that the backend reads or writes. Names that are Rust's keywords start with `r#`.
    pub fn structs(self) -> Vec<Struct> {
        with_api!(self, New => structs::<New>())
    }
}

/// What a pointer to a [`Buffer`] of either version points to.
pub(crate) enum AnyBuffer {}
/// The same for a [`BufferType`].
pub(crate) enum AnyBufferType {}

/// One of ggml's structs, as it is declared here.
#[derive(Debug)]
pub struct Struct {
    /// Its type in C.
    pub name: &'static str,
    /// Its size.
    pub bytes: usize,
    /// The name and the offset of each field.
    pub fields: Vec<(&'static str, usize)>,
}

macro_rules! structs {
    ($($(#[$attribute:meta])* $name:ident $(<$new:ident>)? = $tag:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[$attribute])*
            #[repr(C)]
            pub(crate) struct $name $(<$new>)? { $(pub $field: $type,)* }
        )*

        fn structs<New>() -> Vec<Struct> {
            vec![$(describe!($name $(<$new>)?, $tag, $($field: $type),*)),*]
        }
    };
}

/// A field of no size is one that this version lacks.
macro_rules! describe {
    ($struct:ty, $tag:ident, $($field:ident: $type:ty),*) => {{
        let fields = [$((size_of::<$type>() > 0).then_some((stringify!($field), std::mem::offset_of!($struct, $field)))),*];
        let fields = fields.into_iter().flatten().collect();
        Struct { name: concat!("struct ", stringify!($tag)), bytes: size_of::<$struct>(), fields }
    }};
}

macro_rules! constants {
    ($($name:ident = $value:literal;)*) => {
        $(pub(crate) const $name: c_int = $value;)*

        /// Every constant that the backend uses.
        pub const CONSTANTS: &[(&str, c_int)] = &[$((concat!("GGML_", stringify!($name)), $name)),*];
    };
}

constants! {
    STATUS_SUCCESS = 0;
    STATUS_FAILED = -1;
    STATUS_ALLOC_FAILED = -2;
    BACKEND_DEVICE_TYPE_GPU = 1;
    BACKEND_DEVICE_TYPE_META = 4;
    BACKEND_BUFFER_USAGE_WEIGHTS = 1;
    BACKEND_BUFFER_USAGE_COMPUTE = 2;
    TENSOR_FLAG_INPUT = 1;
    TENSOR_FLAG_OUTPUT = 2;
    TENSOR_FLAG_COMPUTE = 16;
    ROPE_TYPE_NORMAL = 0;
    ROPE_TYPE_NEOX = 2;
    ROPE_TYPE_MROPE = 8;
    ROPE_TYPE_IMROPE = 40;
    SORT_ORDER_DESC = 1;
    OP_POOL_MAX = 0;
    OP_POOL_AVG = 1;
    PREC_UNDEFINED = 0;
    PREC_F32 = 10;
    PREC_Q8 = 30;
    PREC_Q4 = 40;
}

/// A slot that ggml does without.
pub(crate) type Unused = Option<extern "C" fn()>;

macro_rules! slot {
    ($($parameter:ty),* $(=> $returned:ty)?) => {
        Option<unsafe extern "C" fn($($parameter),*) $(-> $returned)?>
    };
}

structs! {
    Tensor = ggml_tensor {
        r#type: u32,
        buffer: *const AnyBuffer,
        ne: [i64; 4],
        nb: [usize; 4],
        op: c_int,
        op_params: [i32; 16],
        flags: c_int,
        src: [*const Tensor; 10],
        view_src: *const Tensor,
        view_offs: usize,
        data: *mut c_void,
        name: [c_char; 64],
        extra: *mut c_void,
        padding: [c_char; 8],
    }
    HashSet = ggml_hash_set {
        size: usize,
        used: *const u32,
        keys: *const *const Tensor,
    }
    Graph = ggml_cgraph {
        size: c_int,
        n_nodes: c_int,
        n_leafs: c_int,
        nodes: *const *const Tensor,
        grads: *const c_void,
        grad_accs: *const c_void,
        leafs: *const c_void,
        use_counts: *const i32,
        visited_hash_set: HashSet,
        order: c_int,
        uid: u64,
    }
    InitParams = ggml_init_params {
        mem_size: usize,
        mem_buffer: *mut c_void,
        no_alloc: bool,
    }

    #[derive(Default)]
    RegistryTable = ggml_backend_reg_i {
        get_name: slot!(*const Registry => *const c_char),
        get_device_count: slot!(*const Registry => usize),
        get_device: slot!(*const Registry, usize => *const Device),
        get_proc_address: Unused,
    }
    Registry = ggml_backend_reg {
        api_version: c_int,
        iface: RegistryTable,
        context: *const c_void,
    }

    #[derive(Default)]
    DeviceTable = ggml_backend_device_i {
        get_name: slot!(*const Device => *const c_char),
        get_description: slot!(*const Device => *const c_char),
        get_memory: slot!(*const Device, *mut usize, *mut usize),
        get_type: slot!(*const Device => c_int),
        get_props: slot!(*const Device, *mut Properties),
        init_backend: slot!(*const Device, *const c_char => *mut Backend),
        get_buffer_type: slot!(*const Device => *const AnyBufferType),
        get_host_buffer_type: slot!(*const Device => *const AnyBufferType),
        buffer_from_host_ptr: Unused,
        supports_op: slot!(*const Device, *const Tensor => bool),
        supports_buft: slot!(*const Device, *const AnyBufferType => bool),
        offload_op: slot!(*const Device, *const Tensor => bool),
        event_new: slot!(*const Device => *mut Event),
        event_free: slot!(*const Device, *mut Event),
        event_synchronize: slot!(*const Device, *const Event),
    }
    Event = ggml_backend_event {
        device: *const Device,
        context: *mut c_void,
    }
    Device = ggml_backend_device {
        iface: DeviceTable,
        reg: *const Registry,
        context: *const c_void,
    }
    Capabilities = ggml_backend_dev_caps {
        r#async: bool,
        host_buffer: bool,
        buffer_from_host_ptr: bool,
        events: bool,
        // Where a release lacks this, it is padding.
        mmap_support: bool,
    }
    Properties = ggml_backend_dev_props {
        name: *const c_char,
        description: *const c_char,
        memory_free: usize,
        memory_total: usize,
        r#type: c_int,
        device_id: *const c_char,
        caps: Capabilities,
    }

    // `derive` takes no `slot!` in a generic struct.
    #[derive(Default)]
    BufferTypeTable<New> = ggml_backend_buffer_type_i {
        get_name: Option<unsafe extern "C" fn(*const AnyBufferType) -> *const c_char>,
        alloc_buffer: Option<unsafe extern "C" fn(*const AnyBufferType, usize) -> *mut AnyBuffer>,
        alloc_buffer_n: New,
        get_alignment: Option<unsafe extern "C" fn(*const AnyBufferType) -> usize>,
        get_max_size: Unused,
        get_alloc_size: Unused,
        get_alloc_size_n: New,
        is_host: Option<unsafe extern "C" fn(*const AnyBufferType) -> bool>,
    }
    BufferType<New> = ggml_backend_buffer_type {
        iface: BufferTypeTable<New>,
        device: *const Device,
        context: *const c_void,
    }

    #[derive(Default)]
    BufferTable<New> = ggml_backend_buffer_i {
        free_buffer: Option<unsafe extern "C" fn(*const AnyBuffer)>,
        get_base: Option<unsafe extern "C" fn(*const AnyBuffer) -> *mut c_void>,
        init_tensor: Unused,
        memset_tensor: Unused,
        set_tensor: Option<unsafe extern "C" fn(*const AnyBuffer, *const Tensor, *const u8, usize, usize)>,
        get_tensor: Option<unsafe extern "C" fn(*const AnyBuffer, *const Tensor, *mut u8, usize, usize)>,
        set_tensor_2d: Unused,
        get_tensor_2d: Unused,
        cpy_tensor: Unused,
        clear: Option<unsafe extern "C" fn(*const AnyBuffer, u8)>,
        reset: Unused,
        set_tensor_n: New,
        get_tensor_n: New,
        cpy_tensor_n: New,
    }
    Buffer<New> = ggml_backend_buffer {
        iface: BufferTable<New>,
        buft: *const AnyBufferType,
        context: *mut c_void,
        size: usize,
        usage: c_int,
    }

    #[derive(Default)]
    BackendTable = ggml_backend_i {
        get_name: slot!(*const Backend => *const c_char),
        free: slot!(*mut Backend),
        set_tensor_async: slot!(*const Backend, *const Tensor, *const c_void, usize, usize),
        get_tensor_async: slot!(*const Backend, *const Tensor, *mut c_void, usize, usize),
        set_tensor_2d_async: Unused,
        get_tensor_2d_async: Unused,
        cpy_tensor_async: slot!(*const Backend, *const Backend, *const Tensor, *const Tensor => bool),
        synchronize: slot!(*const Backend),
        graph_plan_create: Unused,
        graph_plan_free: Unused,
        graph_plan_update: Unused,
        graph_plan_compute: Unused,
        graph_compute: slot!(*const Backend, *const Graph => c_int),
        event_record: slot!(*const Backend, *const Event),
        event_wait: slot!(*const Backend, *const Event),
        graph_optimize: Unused,
    }
    Backend = ggml_backend {
        guid: *const [u8; 16],
        iface: BackendTable,
        device: *const Device,
        context: *const c_void,
    }
}
