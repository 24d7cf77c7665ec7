//! Defines libfabric's symbol versions. That needs LLD, which is Rust's linker on x86-64.

fn main() {
    println!("cargo::rerun-if-changed=versions.map");
    if std::env::var("CARGO_CFG_TARGET_ARCH").as_deref() == Ok("x86_64") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={}/versions.map", env!("CARGO_MANIFEST_DIR"));
    }
}
