//! What the tests share: a folder to work in, and the program's output.

mod folder;
mod run;

use qgemm::{gguf, reference};

pub use self::folder::{Folder, model_folder, sample_folder};
pub use self::run::{Run, assert_has_row};

/// The shape of the sample's tensors.
pub const SAMPLE_SHAPE: [usize; 2] = [32, 1536];

/// The bytes of one of the sample's tensors.
pub fn sample_bytes(name: &str) -> Vec<u8> {
    gguf::sample().tensor(name).unwrap().data().to_vec()
}

/// The values of one of the sample's tensors.
pub fn sample_values(name: &str) -> Vec<f32> {
    reference::dequantize(name.parse().unwrap(), &sample_bytes(name)).unwrap()
}
