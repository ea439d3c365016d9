//! Asking a ggml where its fields are, since many commits share one version.

use std::array;
use std::ffi::CStr;
use std::mem::offset_of;
use std::ptr::null_mut;

use qgemm::{DEQUANTIZABLE_TYPES, DType};

use super::graph;
use super::layout::TENSOR_FLAG_COMPUTE;
use super::layout::{Backend, Buffer, BufferType, Device, Graph, InitParams, Tensor};
use super::library::Ggml;

/// Fails with the first difference from [`layout`](super::layout).
pub fn check(ggml: &Ggml) -> Result<(), String> {
    check_offsets(ggml)?;
    check_types(ggml)?;
    check_a_graph(ggml)
}

/// Each word of a ruler holds its own offset, so a getter that is given one tells where it looked. The
/// field behind a table shows whether the table has grown.
fn check_offsets(ggml: &Ggml) -> Result<(), String> {
    let ruler: [usize; 256] = array::from_fn(|word| word * size_of::<usize>());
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
                offset_of!(BufferType, device),
            ),
            (
                "ggml_backend_buffer.buft",
                (ggml.backend_buffer_get_type)(at),
                offset_of!(Buffer, buft),
            ),
            (
                "ggml_backend_buffer.usage",
                (ggml.backend_buffer_get_usage)(at) as usize,
                offset_of!(Buffer, usage),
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

fn check_types(ggml: &Ggml) -> Result<(), String> {
    DEQUANTIZABLE_TYPES.iter().chain(&[DType::I32, DType::I64]).try_for_each(|&dtype| {
        let id = dtype.id();
        // SAFETY: ggml never takes an id back, and names are C strings.
        let (name, values, bytes) = unsafe {
            (CStr::from_ptr((ggml.type_name)(id)), (ggml.blck_size)(id), (ggml.type_size)(id))
        };
        let is_ours = name.to_bytes().eq_ignore_ascii_case(dtype.name().as_bytes())
            && (values as usize, bytes) == (dtype.block_values(), dtype.block_bytes());
        is_ours.then_some(()).ok_or_else(|| {
            format!("type {id} is {name:?} with {values} values in {bytes} bytes, not {dtype}")
        })
    })
}

/// Has ggml build `2 · (2 · x)`, and looks for that in the fields that have no getter.
fn check_a_graph(ggml: &Ggml) -> Result<(), String> {
    // SAFETY: the context has room for all that is made in it. The fields that are read lie before ones
    // whose offsets are known to be right, or in that room, and no pointer is followed unless its neighbours fit.
    let is_ours = unsafe {
        let context =
            (ggml.init)(InitParams { mem_size: 1 << 20, mem_buffer: null_mut(), no_alloc: true });
        let x = (ggml.new_tensor_2d)(context, DType::F16.id(), 3, 5);
        let inner = (ggml.scale_inplace)(context, x, 2.0);
        let outer = (ggml.scale_inplace)(context, inner, 2.0);
        let graph = (ggml.new_graph)(context);
        (ggml.build_forward_expand)(graph, outer);

        let (node, graph) = (&*outer, &*graph);
        let is_ours = (node.r#type, node.ne, node.nb)
            == (DType::F16.id(), [3, 5, 1, 1], [2, 6, 30, 30])
            && (node.op_params[0], node.flags)
                == (2.0_f32.to_bits().cast_signed(), TENSOR_FLAG_COMPUTE)
            && (node.src[0], node.view_src) == (inner, x)
            && ggml.op_of(node) == "SCALE"
            && (graph.n_nodes, graph.uid) == (2, 0)
            && (graph.size as usize..16 * graph.size as usize)
                .contains(&graph.visited_hash_set.size)
            && [inner, outer].map(|node| graph::uses(graph, node)) == [Some(1), Some(0)];
        (ggml.free)(context);
        is_ours
    };
    is_ours.then_some(()).ok_or_else(|| "ggml_tensor or ggml_cgraph has other fields".into())
}
