//! Keeps each shared library's exports to its own functions.

fn main() {
    // `qgemm` defines forwarders with the names of the CUDA driver's functions, which would otherwise
    // stand in for the real ones in the whole process.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    }
    println!("cargo::rerun-if-changed=../build.rs");
}
