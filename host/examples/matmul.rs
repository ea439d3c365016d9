//! Multiplies one token with a weight from a GGUF file.
//!
//! `cargo run --release --example matmul -- compat/data/smollm2-sample.gguf q4_0`

// ANCHOR: all
use qgemm::{DType, Device, gguf::Gguf};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [path, name] = &arguments[..] else { return Err("usage: matmul MODEL.gguf TENSOR".into()) };

    let device = Device::from_env()?;
    let model = Gguf::open(path)?;
    let w = device.upload_weight(model.tensor(name)?)?;
    let x = device.upload(&vec![1.0_f32; w.columns()], &[1, w.columns()])?;
    let mut y = device.zeros(DType::F32, &[1, w.rows()])?;
    device.matmul(&x, &w, &mut y)?;
    println!("on {}: {:?}", device.info(), y.to_vec::<f32>()?);
    Ok(())
}
// ANCHOR_END: all
