//! Sizes at which a 32-bit index or offset would wrap. Only a GPU gets through them in time.

use std::sync::PoisonError;

use anyhow::{Context, Result};
use qgemm::{Activation, DType, Device, Norm, Rope, Softmax, Tensor};

use super::data::Data;
use crate::huge::ONE_AT_A_TIME;

crate::cases! {
    LargeGpu: the_last_token_of_a_huge_tensor;
}

/// Each op must make of the last token what it makes of that token alone.
fn the_last_token_of_a_huge_tensor(device: &Device) -> Result<()> {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let [tokens, heads, columns] = [(1 << 20) + 3, 32, 128];
    assert!(tokens * heads * columns > 1 << 32);
    let new = || Data::packed(device, DType::F16, &[1, heads, columns]);
    let (token, row) =
        (new()?.gaussian(1)?, Data::packed(device, DType::F32, &[columns])?.gaussian(2)?);
    let huge = device.zeros(DType::F16, &[tokens, heads, columns])?;
    let positions = device.upload(&vec![77; tokens], &[tokens])?;

    let check = |name: &'static str, op: &dyn Fn(&Tensor, &mut Tensor) -> qgemm::Result<()>| {
        let (mut last, mut alone) = (huge.narrow(0, tokens - 1..tokens)?, new()?.tensor);
        last.write_bytes(&token.tensor.to_bytes()?)?;
        op(&huge, &mut huge.clone()).and(op(&token.tensor, &mut alone)).context(name)?;
        assert!(last.to_bytes()? == alone.to_bytes()?, "{name}");
        anyhow::Ok(())
    };
    check("gelu", &|x, y| device.activate(Activation::Gelu, x, y))?;
    check("add", &|x, y| device.add(x, &row.tensor, y))?;
    check("norm", &|x, y| device.norm(x, &Norm::layer(1e-5).gain(&row.tensor), y))?;
    check("softmax", &|x, y| device.softmax(x, &Softmax::default(), y))?;
    check("rope", &|x, y| {
        device.rope(x, &positions.narrow(0, 0..x.shape()[0])?, &Rope::neox(1e4), y)
    })?;

    let mut table = huge.reshape(&[tokens, heads * columns])?;
    let (index, mut found) = (device.upload(&[tokens as i32 - 1], &[1])?, new()?);
    device.set_rows(&token.tensor.reshape(&[1, heads * columns])?, &index, &mut table)?;
    device.get_rows(&table, &index, &mut found.tensor.reshape(&[1, heads * columns])?)?;
    found.check(&token.values, 0.0)?;
    // As a transposed view, the last token is reached a value at a time.
    let mut ends = device.zeros(DType::F16, &[heads * columns, 2])?;
    device.copy(&table.narrow(0, tokens - 2..tokens)?.transpose(0, 1)?, &mut ends)?;
    found.tensor.write_bytes(&ends.narrow(1, 1..2)?.to_bytes()?)?;
    found.check(&token.values, 0.0)
}
