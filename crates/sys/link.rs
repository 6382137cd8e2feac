//! The build script of every package that links libtorch (each `build.rs` is a symlink to this
//! file). It sets the rpath, so that binaries and tests load the libraries without
//! `LD_LIBRARY_PATH`.

/// Prints the linker arguments.
pub fn main() {
    // The variable is unset when only documentation is built.
    let Ok(library_directory) = std::env::var("DEP_TCH_LIBTORCH_LIB") else { return };
    println!("cargo::rerun-if-env-changed=DEP_TCH_LIBTORCH_LIB");
    println!("cargo::rerun-if-changed={library_directory}");
    // The first rpath entry is where `cargo xtask dist` and `install` copy libtorch.
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../lib/torch/lib:{library_directory}");
    // No code references a symbol of `libtorch_cuda.so`, so the linker would otherwise omit the
    // library, which disables CUDA.
    if std::path::Path::new(&library_directory).join("libtorch_cuda.so").exists() {
        println!("cargo::rustc-link-arg=-Wl,--push-state,--no-as-needed,-ltorch_cuda,--pop-state");
    }
}
