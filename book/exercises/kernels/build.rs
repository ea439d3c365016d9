//! Compiles this crate a second time, for the GPU, if there is one to run it.

fn main() {
    simt_builder::PtxBuilder::new().families(["solution", "start"]).only_with_a_gpu().build();
}
