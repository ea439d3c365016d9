//! `cust`'s build script calls this to find a CUDA toolkit and link its driver library.
//! qgemm loads the driver when it runs (`host/src/cuda/driver.rs`), so there is nothing to find.

/// Links nothing.
pub fn include_cuda() {
    println!("cargo::rerun-if-changed=build.rs");
}
