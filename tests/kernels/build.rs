//! Compiles this crate a second time, for the GPU.

fn main() {
    simt_builder::PtxBuilder::new()
        .families(["atomics", "primitives", "printing", "tensor_cores"])
        .build();
}
