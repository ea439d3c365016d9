//! Compiles this crate a second time, for the GPU.

fn main() {
    simt_builder::PtxBuilder::new().build();
}
