//! The stand-in for libibverbs, on which the paths `verbs` and `verbs-mixed` run outside the Soft-RoCE guest.
//!
//! ```ignore
//! job(2).on(&[Path::Verbs], || {
//!     let before = ibverbs::counts();   // only if `ibverbs::is_used()`
//!     /* ... */
//!     assert_eq!((ibverbs::counts() - before).registrations, 0);
//! });
//! // A job that changes the setup is left out where there is no stand-in.
//! job(7).standin(|setup| setup.devices[0].max_qp = 28).inspect_on(&[Path::Verbs], ranks, |outcome| {
//!     assert!(outcome.reports.iter().all(|report| report.most_queue_pairs <= 4));
//! });
//! ```
//!
//! `PARTITA_TEST_DEVICE` names the profile, with changed fields if wanted, or is `real` for the installed library. A `+`
//! separates several devices. Without it, a test's name chooses the profile and the seed. `STANDIN_SEED` shifts both.

pub use standin_ibverbs::*;
use std::{env, thread};

/// Whether the verbs paths run on the stand-in.
pub fn is_used() -> bool {
    !super::Path::in_guest() && env::var_os("PARTITA_TEST_DEVICE").is_none_or(|name| name != "real")
}

/// The fabric for the current test.
pub(super) fn usual_setup() -> Setup {
    let name = thread::current().name().unwrap_or_default().bytes().map(u64::from).sum::<u64>();
    let seed = name + env::var("STANDIN_SEED").map_or(0, |seed| seed.parse().expect("STANDIN_SEED is a number"));
    let profile = env::var("PARTITA_TEST_DEVICE").unwrap_or_else(|_| PROFILES[seed as usize % PROFILES.len()].into());
    let device = |text| Device::parse(text).unwrap_or_else(|cause| panic!("PARTITA_TEST_DEVICE: {cause}"));
    // The harness shows this only for a test that fails.
    println!("the stand-in's profile is {profile}, unless the test changes it");
    Setup { devices: profile.split('+').map(device).collect(), seed, faults: Vec::new() }
}
