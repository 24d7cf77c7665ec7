//! Generates the bindings anew. With `UPDATE_BINDINGS=1` the result replaces the committed file.

use std::{env, fs};

const HEADERS: &str = "#include <rdma/fabric.h>\n#include <rdma/fi_cm.h>\n#include <rdma/fi_tagged.h>\n\
                       #include <rdma/fi_errno.h>\n";
const TYPES: &str = "fid(_t|_fabric|_domain|_ep|_av|_cq)?|fi_ops(_fabric|_domain|_ep|_av|_cq|_cm|_tagged)?|\
                     fi_(info|context2|addr_t|cq_msg_entry|cq_err_entry|(tx|rx|ep|domain|fabric|av|cq)_attr)|\
                     fi_(av_type|ep_type|progress|threading|resource_mgmt|wait_obj|cq_format|cq_wait_cond)";
const CONSTANTS: &str = "FI_(TAGGED|SEND|RECV|CONTEXT2?|ORDER_SAS|ENABLE|SOCKADDR|\
                         MR_(VIRT_ADDR|ALLOCATED|PROV_KEY|ENDPOINT)|E(AGAIN|AVAIL|NODATA))";

#[test]
fn the_committed_bindings_are_fresh() {
    let headers = fs::read_to_string("/usr/include/rdma/fabric.h").expect("the test needs libfabric-dev");
    let defines = |name, value| headers.lines().any(|line| line.split_whitespace().eq(["#define", name, value]));
    if !(defines("FI_MAJOR_VERSION", "1") && defines("FI_MINOR_VERSION", "17")) {
        assert!(env::var_os("CI").is_none(), "the bindings come from the headers of libfabric 1.17");
        return eprintln!("SKIPPED: the installed headers are not those of libfabric 1.17");
    }
    let fresh = bindgen::builder()
        .header_contents("wrapper.h", HEADERS)
        .allowlist_type(TYPES)
        .allowlist_var(CONSTANTS)
        .allowlist_recursively(false)
        .raw_line("use crate::unused::*;")
        .prepend_enum_name(false)
        .derive_debug(false)
        .derive_copy(false)
        .layout_tests(false)
        .generate_comments(false)
        .disable_header_comment()
        .use_core()
        .generate()
        .expect("bindgen needs libclang and libfabric-dev")
        .to_string();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bindings.rs");
    if env::var_os("UPDATE_BINDINGS").is_some() {
        fs::write(path, &fresh).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == fresh, "src/bindings.rs is stale: run again with UPDATE_BINDINGS=1");
}
