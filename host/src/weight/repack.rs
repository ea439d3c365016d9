//! The launches that put weights in the [tiled](kernels::formats::layout::Tiled) order.

use compat::DType;
use kernels::convert::repack::{PARTS, THREADS, repack, repack_floats};
use kernels::formats::fragments::CHUNK;
use kernels::formats::layout::{Raw, Tiled};
use kernels::weight_formats;
use simt::{GlobalMut, LaunchConfig};

use super::{Layout, ROWS, Resident, STAGING_BYTES};
use crate::device::Queue;
use crate::extent::check_extent;
use crate::formats::dispatch;
use crate::tensor::Rows;
use crate::{Device, Result, host_buffer};

/// What says whether a row group exceeds the range of an f16: it does if any of these isn't zero.
pub type Flags = [u8; PARTS as usize];

/// Whether matrices of this type and width are worth keeping tiled.
pub fn pays(dtype: DType, columns: usize) -> bool {
    // Only tensor cores gain from tiled floats, and they take whole chunks.
    let has_whole_chunks = columns.is_multiple_of(CHUNK as usize);
    columns > 0 && (dtype.is_quantized() || dtype != DType::F32 && has_whole_chunks)
}

/// Repacks whole row groups without gaps, waits, and says whether any of them exceeds the range of an f16.
pub fn in_place(device: &Device, rows: &Rows) -> Result<bool> {
    if rows.is_empty() {
        return Ok(false);
    }
    check_extent(rows.columns)?;
    let groups_at_once = STAGING_BYTES.div_ceil(ROWS * rows.stride).min(rows.count / ROWS);
    let staging = device.allocate(groups_at_once * ROWS * rows.stride)?;
    let flags = device.allocate(rows.count / ROWS * size_of::<Flags>())?;
    let mut flag_bytes = host_buffer::<u8>(flags.len())?;

    let mut queue = device.queue();
    for first in (0..rows.count).step_by(groups_at_once * ROWS) {
        let part = rows.some_rows(first, (groups_at_once * ROWS).min(rows.count - first));
        let copy = Rows { region: staging.part(0, part.region.len()), ..part.clone() };
        queue.copy(&part.region, &copy.region)?;
        let [source, tiled] = [copy, part].map(|rows| Resident::ggml(rows, Layout::Raw));
        let flags = flags.global_mut::<Flags>().offset(first / ROWS);
        // SAFETY: the copy has the part's shape, and there are flags for each of its row groups.
        unsafe { launch(&mut queue, &source, &tiled, flags) }?;
    }
    queue.read(&flags, &mut flag_bytes)?;
    Ok(flag_bytes.iter().any(|&byte| byte != 0))
}

/// Writes `source` to the memory of `tiled`, and for a quantized type the flags of each row group.
///
/// # Safety
///
/// `tiled` must be aligned to 16 bytes, and have the type of `source`, which isn't F32. It must have memory for
/// whole row groups, and if it holds floats, whole chunks. All that memory must outlast the launch.
pub unsafe fn launch(
    queue: &mut Queue,
    source: &Resident,
    tiled: &Resident,
    exceeds_f16: GlobalMut<Flags>,
) -> Result<()> {
    let config = LaunchConfig::new(tiled.rows.div_ceil(ROWS) as u32 * PARTS, THREADS).overlapping();
    // SAFETY: the caller vouches for the memory, and the launch has the shape that the kernels document.
    let launched = unsafe {
        weight_formats!(dispatch!(source.dtype(), F => if source.is_tiled() {
            queue.launch(repack::<F, Tiled>(), config, (source.weights(), tiled.weights_mut(), exceeds_f16))
        } else {
            queue.launch(repack::<F, Raw>(), config, (source.weights(), tiled.weights_mut(), exceeds_f16))
        }))
        .unwrap_or_else(|| if source.dtype().block_bytes() == 1 {
            queue.launch(repack_floats::<u8>(), config, (source.weights(), tiled.weights_mut()))
        } else {
            queue.launch(repack_floats::<u16>(), config, (source.weights(), tiled.weights_mut()))
        })
    };
    Ok(launched?)
}
