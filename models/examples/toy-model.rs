//! Writes a tiny model of random weights, which the simulator runs in a moment.
//!
//! `cargo run --example toy-model -- gpt2|llama FILE.gguf`

use std::error::Error;
use std::path::Path;

use qgemm_models::synthetic::{Shape, Synthetic};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (model, path) = match &arguments[..] {
        [name, path] if name == "gpt2" => {
            (Synthetic::gpt2(Shape { kv_heads: 2, ..Shape::TINY })?, path)
        }
        [name, path] if name == "llama" => (Synthetic::llama(Shape::TINY)?, path),
        _ => return Err("give gpt2 or llama, and a file to write".into()),
    };
    model.save(Path::new(path)).map_err(|error| format!("can't write {path}: {error}"))?;
    println!("wrote {path}");
    Ok(())
}
