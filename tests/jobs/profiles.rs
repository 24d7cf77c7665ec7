//! The profiles of `cluster-configs/` that need an RDMA device, between two pretend hosts of the guest.

use crate::support::{Path, c_program, repository};

#[test]
fn the_rdma_profiles_run_on_soft_roce() {
    for (profile, path) in [("soft-roce", Path::Verbs), ("roce", Path::VerbsMixed), ("infiniband", Path::VerbsMixed)] {
        let file = repository().join("cluster-configs").join(profile).with_extension("toml");
        c_program("cluster_job").env("PARTITA_CONFIG", file).inspect_on(&[path], |outcome| {
            assert!(
                outcome.assert_success().stdout.starts_with("ok") && !outcome.stderr.contains("warning"),
                "{outcome}"
            );
        });
    }
}
