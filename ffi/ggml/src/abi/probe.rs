//! Asking a ggml where its fields and its slots are. Each check fails with the first difference from
//! [`layout`](super::layout).

use std::array;
use std::cell::Cell;
use std::mem::{offset_of, zeroed};
use std::ptr;

use libloading::os::unix::Library;
use qgemm::DType;

use super::graph;
use super::layout::{Api, Backend, Buffer, BufferType, Device, Event, Graph, Registry, Tensor};
use super::layout::{TENSOR_FLAG_COMPUTE, with_api};
use super::library::{Functions, Ggml};

const WORD: usize = size_of::<usize>();

/// The version whose offsets are all this ggml's. Without one, the difference is from the newest.
pub fn api_of(ggml: &Functions) -> Result<Api, String> {
    let [newest, older] =
        Api::ALL.map(|api| with_api!(api, New => check_offsets::<New>(ggml).map(|()| api)));
    older.or(newest)
}

/// Each word of a ruler holds its own offset, so a getter that is given one tells where it looked. The
/// field behind a table shows whether the table has grown.
fn check_offsets<New>(ggml: &Functions) -> Result<(), String> {
    let ruler: [usize; 256] = array::from_fn(|word| word * WORD);
    let at = ruler.as_ptr().cast();
    // SAFETY: each of these reads one field, or takes its address, and the ruler is larger than any struct.
    let fields = unsafe {
        [
            ("ggml_tensor.data", (ggml.get_data)(at), offset_of!(Tensor, data)),
            ("ggml_tensor.name", (ggml.get_name)(at) - at.addr(), offset_of!(Tensor, name)),
            ("ggml_cgraph.nodes", (ggml.graph_nodes)(at), offset_of!(Graph, nodes)),
            ("ggml_backend.device", (ggml.backend_get_device)(at), offset_of!(Backend, device)),
            (
                "ggml_backend_device.reg",
                (ggml.backend_dev_backend_reg)(at),
                offset_of!(Device, reg),
            ),
            (
                "ggml_backend_buffer_type.device",
                (ggml.backend_buft_get_device)(at),
                offset_of!(BufferType<New>, device),
            ),
            (
                "ggml_backend_buffer.buft",
                (ggml.backend_buffer_get_type)(at),
                offset_of!(Buffer<New>, buft),
            ),
            (
                "ggml_backend_buffer.usage",
                (ggml.backend_buffer_get_usage)(at) as usize,
                offset_of!(Buffer<New>, usage),
            ),
        ]
    };
    fields
        .into_iter()
        .find(|(_, theirs, ours)| theirs != ours)
        .map_or(Ok(()), |(field, theirs, ours)| {
            Err(format!("{field} is at byte {theirs}, not {ours}"))
        })
}

thread_local! {
    static CALLED_AT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// A slot that tells where it is. It takes any arguments, and its result passes for any.
extern "C" fn slot<const INDEX: usize>() -> usize {
    CALLED_AT.set(Some(INDEX * WORD));
    1
}

/// The same trick finds the slots that we fill: a function that only calls one is given a table of such slots.
pub fn check_slots(library: &Library, api: Api) -> Result<(), String> {
    macro_rules! ruler {
        ($($index:literal)*) => { [$(slot::<$index> as extern "C" fn() -> usize),*] };
    }
    let ruler = ruler!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
    let mut scratch = [0_usize; 64];
    let (table, room) =
        (ruler.as_ptr().expose_provenance(), scratch.as_mut_ptr().expose_provenance());
    let (ne, nb, buffer) = ([1; 4], [4; 4], ruler.as_ptr().cast());
    // SAFETY: zeros are valid in each field.
    let tensors = [(); 2].map(|()| Tensor {
        ne,
        nb,
        buffer,
        data: ptr::dangling_mut(),
        ..unsafe { zeroed() }
    });
    let [tensor, other] =
        tensors.each_ref().map(|tensor| ptr::from_ref(tensor).expose_provenance());
    let event = Event { device: ruler.as_ptr().cast(), context: ptr::null_mut() };
    let (on_table, on_tensor) = ([table, room, room, 0, 0], [tensor, room, 0, 4, 0]);
    let (with_tensor, between) = ([table, tensor, room, 0, 4], [table, table, tensor, other, 0]);
    let on_event = [ptr::from_ref(&event).expose_provenance(), table, 0, 0, 0];

    macro_rules! slots {
        ($($function:literal $arguments:ident $object:ty: $slot:ident;)*) => {
            [$((concat!("ggml_backend_", $function), $arguments, offset_of!($object, iface.$slot))),*]
        };
    }
    let slots = with_api!(api, New => slots! {
        "reg_name" on_table Registry: get_name;
        "reg_dev_count" on_table Registry: get_device_count;
        "reg_dev_get" on_table Registry: get_device;
        "dev_name" on_table Device: get_name;
        "dev_description" on_table Device: get_description;
        "dev_memory" on_table Device: get_memory;
        "dev_type" on_table Device: get_type;
        "dev_get_props" on_table Device: get_props;
        "dev_init" on_table Device: init_backend;
        "dev_buffer_type" on_table Device: get_buffer_type;
        "dev_host_buffer_type" on_table Device: get_host_buffer_type;
        "dev_supports_op" on_table Device: supports_op;
        "dev_supports_buft" on_table Device: supports_buft;
        "dev_offload_op" on_table Device: offload_op;
        "event_new" on_table Device: event_new;
        "event_free" on_event Device: event_free;
        "event_synchronize" on_event Device: event_synchronize;
        "buft_name" on_table BufferType<New>: get_name;
        "buft_alloc_buffer" on_table BufferType<New>: alloc_buffer;
        "buft_get_alignment" on_table BufferType<New>: get_alignment;
        "buft_is_host" on_table BufferType<New>: is_host;
        "buffer_get_base" on_table Buffer<New>: get_base;
        "buffer_clear" on_table Buffer<New>: clear;
        "tensor_set" on_tensor Buffer<New>: set_tensor;
        "tensor_get" on_tensor Buffer<New>: get_tensor;
        "name" on_table Backend: get_name;
        "free" on_table Backend: free;
        "synchronize" on_table Backend: synchronize;
        "graph_compute_async" on_table Backend: graph_compute;
        "tensor_set_async" with_tensor Backend: set_tensor_async;
        "tensor_get_async" with_tensor Backend: get_tensor_async;
        "tensor_copy_async" between Backend: cpy_tensor_async;
        "event_record" on_event Backend: event_record;
        "event_wait" on_table Backend: event_wait;
    });
    slots.into_iter().try_for_each(|(name, [a, b, c, d, e], ours)| {
        // SAFETY: each passes its arguments on to a slot, which ignores them, and writes at most a small struct to
        // its second. Arguments that a C function doesn't have do no harm.
        unsafe {
            let function =
                library.get::<unsafe extern "C" fn(usize, usize, usize, usize, usize)>(name);
            function.map_err(|_| format!("there is no function {name}"))?(a, b, c, d, e);
        }
        match CALLED_AT.take() {
            Some(theirs) if theirs == ours => Ok(()),
            _ => Err(format!("{name} doesn't call the slot at byte {ours}")),
        }
    })
}

/// Has ggml build `2 · (2 · x)`, and looks for that in the fields that have no getter.
pub fn check_a_graph(ggml: &Ggml) -> Result<(), String> {
    // SAFETY: the context has room for all that is made in it. The fields that are read lie before ones
    // whose offsets are known to be right, or in that room, and no pointer is followed unless its neighbours fit.
    let is_ours = ggml.with_context(|context| unsafe {
        let x = (ggml.new_tensor_2d)(context, DType::F16.id(), 3, 5);
        let inner = (ggml.scale_inplace)(context, x, 2.0);
        let outer = (ggml.scale_inplace)(context, inner, 2.0);
        let graph = (ggml.new_graph)(context);
        (ggml.build_forward_expand)(graph, outer);

        let (node, graph) = (&*outer, &*graph);
        (node.r#type, node.ne, node.nb) == (DType::F16.id(), [3, 5, 1, 1], [2, 6, 30, 30])
            && (node.op_params[0], node.flags)
                == (2.0_f32.to_bits().cast_signed(), TENSOR_FLAG_COMPUTE)
            && (node.src[0], node.view_src) == (inner, x)
            && ggml.op_of(node) == "SCALE"
            && (graph.n_nodes, graph.uid) == (2, 0)
            && (graph.size as usize..16 * graph.size as usize)
                .contains(&graph.visited_hash_set.size)
            && [inner, outer].map(|node| graph::uses(graph, node)) == [Some(1), Some(0)]
    });
    is_ours.then_some(()).ok_or_else(|| "ggml_tensor or ggml_cgraph has other fields".into())
}
