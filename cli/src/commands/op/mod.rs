//! `qgemm op`: one operator, from `.npy` files to another.
//!
//! An operator is a variant of [`Op`], with its arguments and a function that runs it in a [`Session`].

mod array;
mod attention;
mod elementwise;
mod norm;
mod rope;
mod rows;
mod session;
mod softmax;

use anyhow::Result;
use qgemm::{Activation, Device, Norm};

use self::session::Session;
use crate::console::Console;
use crate::device::DeviceChoice;

/// The operators, by name.
#[derive(clap::Subcommand)]
pub enum Op {
    /// X + OTHER
    Add(elementwise::Binary),
    /// X · OTHER
    Mul(elementwise::Binary),
    /// factor · X + shift
    Scale(elementwise::Scale),
    /// X, in another type
    Copy(elementwise::Convert),
    /// max(X, 0)
    Relu(elementwise::Activate),
    /// X · sigmoid(X)
    Silu(elementwise::Activate),
    /// The exact GELU
    Gelu(elementwise::Activate),
    /// GELU's approximation with tanh, which GPT-2 uses
    GeluTanh(elementwise::Activate),
    /// silu(X) · UP
    Swiglu(elementwise::Gated),
    /// gelu(X) · UP
    Geglu(elementwise::Gated),
    /// gelu-tanh(X) · UP
    GegluTanh(elementwise::Gated),
    /// Each row, divided by its root mean square
    RmsNorm(norm::Args),
    /// Each row, less its mean and divided by its standard deviation
    LayerNorm(norm::Args),
    /// The softmax of each row of scale · X + slope · mask
    Softmax(softmax::Args),
    /// Rotary position embedding of X[tokens, heads, channels]
    Rope(rope::Args),
    /// X[..., tokens, width], plus each token's row of a table of position embeddings
    AddPositions(rows::AddPositions),
    /// The rows of the table X that indices name
    GetRows(rows::Get),
    /// The table X, with the rows that indices name replaced
    SetRows(rows::Set),
    /// softmax(X · Kᵀ / √channels) · V, where each is [batches, heads, tokens, channels] or has fewer dimensions
    Attention(attention::Args),
}

/// Saves the result of `op`, and reports its type and shape.
pub fn run(op: &Op, device: DeviceChoice, console: Console) -> Result<()> {
    let mut session = Session::new(device.open()?);
    let run = &mut session;
    match op {
        Op::Add(args) => args.run(run, Device::add),
        Op::Mul(args) => args.run(run, Device::mul),
        Op::Scale(args) => args.run(run),
        Op::Copy(args) => args.run(run),
        Op::Relu(args) => args.run(run, Activation::Relu),
        Op::Silu(args) => args.run(run, Activation::Silu),
        Op::Gelu(args) => args.run(run, Activation::Gelu),
        Op::GeluTanh(args) => args.run(run, Activation::GeluTanh),
        Op::Swiglu(args) => args.run(run, Activation::Silu),
        Op::Geglu(args) => args.run(run, Activation::Gelu),
        Op::GegluTanh(args) => args.run(run, Activation::GeluTanh),
        Op::RmsNorm(args) => args.run(run, Norm::rms),
        Op::LayerNorm(args) => args.run(run, Norm::layer),
        Op::Softmax(args) => args.run(run),
        Op::Rope(args) => args.run(run),
        Op::AddPositions(args) => args.run(run),
        Op::GetRows(args) => args.run(run),
        Op::SetRows(args) => args.run(run),
        Op::Attention(args) => args.run(run),
    }?;
    console.print(&session.save()?)
}
