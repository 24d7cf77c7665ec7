//! Generates the bindings anew. With `UPDATE_BINDINGS=1` the result replaces the committed file.

use std::{env, fs};

const HEADERS: [&str; 6] = ["fabric", "fi_atomic", "fi_cm", "fi_errno", "fi_rma", "fi_tagged"];
const TYPES: &str = "fid(_t|_fabric|_domain|_ep|_av|_cq|_mr)?|fi_ops(_fabric|_domain|_ep|_av|_cq|_cm|_tagged)?|\
                     fi_ops_(mr|rma|atomic)|fi_(msg_rma|msg_atomic|rma_iov|rma_ioc|ioc|atomic_attr|datatype|op)|\
                     fi_(info|context2|addr_t|cq_msg_entry|cq_err_entry|(tx|rx|ep|domain|fabric|av|cq)_attr)|\
                     fi_(av_type|ep_type|progress|threading|resource_mgmt|wait_obj|cq_format|cq_wait_cond)";
const CONSTANTS: &str = "FI_(TAGGED|SEND|RECV|RMA|ATOMIC|(REMOTE_)?(READ|WRITE)|CONTEXT2?|ORDER_(SAS|SAW|RAW)|ENABLE|\
                         SOCKADDR|COMPLETION|DELIVERY_COMPLETE|(FETCH|COMPARE)_ATOMIC|OPT_ENDPOINT|\
                         MR_(LOCAL|VIRT_ADDR|ALLOCATED|PROV_KEY|ENDPOINT)|E(AGAIN|AVAIL|NODATA))";

#[test]
fn the_committed_bindings_are_fresh() {
    let headers = fs::read_to_string("/usr/include/rdma/fabric.h").expect("the test needs libfabric-dev");
    let defines = |name, value| headers.lines().any(|line| line.split_whitespace().eq(["#define", name, value]));
    if !(defines("FI_MAJOR_VERSION", "1") && defines("FI_MINOR_VERSION", "17")) {
        assert!(env::var_os("CI").is_none(), "the bindings come from the headers of libfabric 1.17");
        return eprintln!("SKIPPED: the installed headers are not those of libfabric 1.17");
    }
    let fresh = bindgen::builder()
        .header_contents("wrapper.h", &HEADERS.map(|name| format!("#include <rdma/{name}.h>\n")).concat())
        .allowlist_type(TYPES)
        .allowlist_var(CONSTANTS)
        .allowlist_recursively(false)
        .raw_line("use crate::unused::*;\nuse libc::iovec;")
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
