//! GPTQ's 4-bit layers: which tensors make one, and how its configuration says to read them.

mod config;
mod layer;
mod model;
mod zeros;

pub use layer::{CODES_PER_WORD, Extents, Layer};
pub use model::Model;
pub use zeros::{GptqVersion, StoredZeros};
