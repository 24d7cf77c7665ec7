//! The profiles of `cluster-configs/` that need an RDMA device, between two pretend hosts.

use crate::support::{Path, c_program, repository};

#[test]
fn the_rdma_profiles_run() {
    for (profile, path) in [("soft-roce", Path::Verbs), ("roce", Path::VerbsMixed), ("infiniband", Path::VerbsMixed)] {
        if profile == "soft-roce" && !Path::in_guest() {
            continue;
        }
        let device = if profile == "roce" { "connectx7" } else { "connectx5" };
        let file = repository().join("cluster-configs").join(profile).with_extension("toml");
        c_program("cluster_job").env("PARTITA_CONFIG", file).with(|job| job.profile(device)).inspect_on(
            &[path],
            |outcome| {
                assert!(
                    outcome.assert_success().stdout.starts_with("ok") && !outcome.stderr.contains("warning"),
                    "{outcome}"
                );
            },
        );
    }
}
