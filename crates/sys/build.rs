//! The build script of every package with a C++ shim, `src/shim.cpp`, which it compiles against the
//! libtorch that `torch-sys` found.

use std::path::Path;

mod link;

fn main() {
    link::main();
    println!("cargo::rerun-if-changed=src/shim.cpp");
    let Ok(library_directory) = std::env::var("DEP_TCH_LIBTORCH_LIB") else { return };
    let include_directory = Path::new(&library_directory).join("../include");
    let package_name = std::env::var("CARGO_PKG_NAME").expect("cargo sets CARGO_PKG_NAME");
    cc::Build::new()
        .cpp(true)
        .std("c++20")
        .warnings(false)
        .opt_level(1)
        .include(include_directory.join("torch/csrc/api/include"))
        .include(include_directory)
        .include("include")
        .file("src/shim.cpp")
        .compile(&package_name.replace('-', "_"));
}
