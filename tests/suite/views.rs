//! Tensors and weights over memory that the caller lays out.

use anyhow::Result;
use qgemm::{DType, Device, Weight};
use workload::gaussian;

use crate::api::assert_refused;
use crate::oracle::{Matrix, check_product};

crate::cases! {
    Everywhere: views_take_any_type_and_strides, bad_views_are_refused, borrowed_memory_is_the_same_memory,
        neighbouring_weights_multiply_as_one;
}

fn views_take_any_type_and_strides(device: &Device) -> Result<()> {
    let mut bytes = device.zeros(DType::I8, &[64])?;
    bytes.fill_bytes(0xff)?;
    // The stride of a dimension of 1 doesn't matter.
    let mut columns = bytes.view(8, DType::F32, &[1, 2, 3], Some(&[7, 4, 20]))?;
    device.copy(&device.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[6])?, &mut columns)?;
    let all = bytes.view(0, DType::F32, &[16], None)?.to_vec::<f32>()?;
    let written = all.into_iter().enumerate().filter(|(_, value)| !value.is_nan());
    assert_eq!(
        Vec::from_iter(written),
        [(2, 1.0), (3, 4.0), (7, 2.0), (8, 5.0), (12, 3.0), (13, 6.0)]
    );
    Ok(())
}

fn bad_views_are_refused(device: &Device) -> Result<()> {
    let bytes = device.zeros(DType::I8, &[1024])?;
    let floats = |offset, strides: &[usize]| bytes.view(offset, DType::F32, &[2, 4], Some(strides));
    assert_refused(floats(996, &[16, 4]), "32 bytes at offset 996 doesn't fit in 1024");
    assert_refused(floats(usize::MAX, &[16, 4]), "doesn't fit");
    assert_refused(floats(2, &[16, 4]), "aligned to 4 bytes");
    assert_refused(floats(0, &[18, 4]), "a stride of 18 is not whole F32 blocks");
    assert_refused(floats(0, &[4]), "need as many strides");
    for strides in [[12, 4], [0, 4], [16, usize::MAX - 3]] {
        assert_refused(floats(0, &strides), "runs into itself");
    }
    assert_refused(bytes.view(8, DType::Q4_K, &[256], None), "aligned to 16 bytes");

    let mut gapped = floats(0, &[32, 4])?;
    assert_refused(gapped.view(0, DType::I8, &[1], None), "has gaps");
    assert_refused(gapped.fill_bytes(0), "has gaps");
    assert_refused(gapped.read_bytes(&mut [0; 48]), "takes 32 bytes, not 48");
    assert_refused(Weight::upload_to(gapped, &[0; 32]), "no gaps");
    assert_refused(Weight::upload_to(floats(4, &[16, 4])?, &[0; 32]), "aligned to 16 bytes");
    assert_refused(Weight::upload_to(floats(0, &[16, 4])?, &[0; 31]), "not 31");
    Ok(())
}

fn borrowed_memory_is_the_same_memory(device: &Device) -> Result<()> {
    let owner = device.upload(&[1.0_f32, 2.0, 3.0], &[3])?;
    // SAFETY: the owner outlives all that is done with it.
    let borrowed = unsafe { device.borrow_memory(owner.global::<u8>().address(), 12) }?;
    let mut last_two = borrowed.view(4, DType::F32, &[2], None)?;
    assert_refused(device.copy(&owner.narrow(0, 0..2)?, &mut last_two), "overlaps");
    device.scale(&owner.narrow(0, 1..3)?, 10.0, 0.0, &mut last_two)?;
    drop((borrowed, last_two));
    assert_eq!(owner.to_vec::<f32>()?, [1.0, 20.0, 30.0]);
    // SAFETY: it is refused.
    assert_refused(unsafe { device.borrow_memory(0, 4) }, "at address 0x0");
    Ok(())
}

fn neighbouring_weights_multiply_as_one(device: &Device) -> Result<()> {
    let (dtype, columns) = (DType::Q4_0, 256);
    let (matrix, row_bytes) = (Matrix::real(dtype, [67, columns], 1)?, 144);
    let memory = device.zeros(DType::I8, &[matrix.bytes.len()])?;
    let part = |rows: std::ops::Range<usize>| {
        let place = memory.view(rows.start * row_bytes, dtype, &[rows.len(), columns], None)?;
        Weight::upload_to(place, &matrix.bytes[rows.start * row_bytes..rows.end * row_bytes])
    };
    let [first, second, third] = [part(0..32)?, part(32..48)?, part(48..67)?];
    let all =
        first.followed_by(&second).and_then(|both| both.followed_by(&third)).expect("neighbours");
    assert_eq!(all.to_bytes()?, matrix.bytes);
    check_product(device, &gaussian(2 * columns, 2)?, &matrix, &all, None)?;

    assert!(first.followed_by(&third).is_none() && second.followed_by(&first).is_none());
    // Rows that make no whole group stay in ggml's order, so repacked ones can't follow them.
    let is_repacked = device.info().tier.is_some();
    assert_eq!(part(0..19)?.followed_by(&part(19..35)?).is_none(), is_repacked);
    Ok(())
}
