//! Generates the bindings anew. With `UPDATE_BINDINGS=1` the result replaces the committed file.

use std::{env, fs, process::Command};

#[test]
fn the_committed_bindings_are_fresh() {
    let ask = |question| {
        let answer = Command::new("pkg-config").args([question, "pmix"]).output().expect("the test needs pkg-config");
        String::from_utf8(answer.stdout).unwrap()
    };
    if !ask("--modversion").starts_with("4.2.") {
        assert!(env::var_os("CI").is_none(), "the bindings come from the headers of PMIx 4.2");
        return eprintln!("SKIPPED: the installed headers are not those of PMIx 4.2");
    }
    let fresh = bindgen::builder()
        .header_contents("wrapper.h", "#include <pmix.h>")
        .clang_args(ask("--cflags").split_whitespace())
        .allowlist_function(
            "PMIx_(Init|Finalize|Abort|Put|Commit|Fence|Get|Error_string|Spawn|Publish|Lookup|Unpublish)",
        )
        .allowlist_var("PMIX_(SUCCESS|GLOBAL|UINT32|STRING|BYTE_OBJECT|JOB_SIZE|HOSTNAME)")
        .dynamic_library_name("Library")
        .dynamic_link_require_all(true)
        .generate_cstr(true)
        .derive_default(true)
        .derive_debug(false)
        .layout_tests(false)
        .generate_comments(false)
        .disable_header_comment()
        .generate()
        .expect("bindgen needs libclang and libpmix-dev");
    let (path, fresh) = (concat!(env!("CARGO_MANIFEST_DIR"), "/src/bindings.rs"), fresh.to_string());
    if env::var_os("UPDATE_BINDINGS").is_some() {
        fs::write(path, &fresh).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == fresh, "src/bindings.rs is stale: run again with UPDATE_BINDINGS=1");
}
