//! Which launcher started this process, as its environment tells.

use std::{
    env,
    fmt::Display,
    fs,
    os::{fd::IntoRawFd, unix::ffi::OsStrExt},
};

use crate::{Result, error::error};

/// How to join the job.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Pmi,
    Pmix,
    /// Cray's PMI library, under PALS or `srun --mpi=cray_shasta`.
    Cray,
    /// The process is a job of one rank.
    Alone,
}

/// A launcher that starts processes without PMI-1 or PMIx.
struct Unsupported {
    /// The variables that count its processes.
    sizes: &'static [&'static str],
    /// The variables that reveal the launcher, but do not tell how many processes it started.
    signs: &'static [&'static str],
    cure: &'static str,
}

/// Some launchers imitate others, so the most specific come first. A batch script has none of these variables.
const UNSUPPORTED: [Unsupported; 8] = [
    Unsupported { sizes: &["SLURM_STEP_NUM_TASKS"], signs: &[], cure: "add --mpi=pmi2 or --mpi=pmix to srun" },
    Unsupported { sizes: &["FLUX_JOB_SIZE"], signs: &[], cure: "add `-o pmi=simple` to flux run" },
    Unsupported {
        sizes: &["PALS_LOCAL_SIZE"],
        signs: &["PALS_RANKID"],
        cure: "add --pmi=pmix to Cray's mpiexec, or use srun --mpi=pmi2 or MPICH's mpiexec.hydra",
    },
    Unsupported {
        sizes: &[],
        signs: &["ALPS_APP_PE"],
        cure: "in place of aprun, use srun --mpi=pmi2 or MPICH's mpiexec.hydra",
    },
    Unsupported {
        sizes: &["OMPI_COMM_WORLD_SIZE"],
        signs: &[],
        cure: "use the mpirun of Open MPI 4 or later, and pass its PMIX_* variables on to the program",
    },
    Unsupported {
        sizes: &["MV2_COMM_WORLD_SIZE", "MPIRUN_NPROCS", "JSM_NAMESPACE_SIZE"],
        signs: &[],
        cure: ANOTHER_LAUNCHER,
    },
    Unsupported { sizes: &[], signs: &["PMI_PORT"], cure: "Partita needs PMI_FD, so leave out Hydra's -pmi-port" },
    Unsupported { sizes: &["PMI_SIZE"], signs: &["PMI_RANK", "PMIX_RANK"], cure: ANOTHER_LAUNCHER },
];

const ANOTHER_LAUNCHER: &str = "use srun --mpi=pmi2, srun --mpi=pmix, MPICH's mpiexec.hydra or Open MPI's mpirun";

/// Fails under a launcher that Partita cannot talk to, where each process would take itself for the whole job.
pub(super) fn protocol() -> Result<Protocol> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    // PMI-1 comes first, because `partita run` may itself run in a Slurm step that offers PMIx.
    let protocol = match variable("PMI_FD") {
        Some(fd) if is_socket(&fd) => return Ok(Protocol::Pmi),
        Some(_) => Ok(Protocol::Pmi),
        None if variable("PMIX_NAMESPACE").is_some() => Ok(Protocol::Pmix),
        None => match refuse_unsupported(variable) {
            Ok(()) => Ok(Protocol::Alone),
            Err(_) if ["PALS_APID", "PALS_RANKID"].into_iter().all(|name| variable(name).is_some()) => {
                Ok(Protocol::Cray)
            }
            Err(refusal) => Err(refusal),
        },
    };
    if matches!(protocol, Ok(Protocol::Alone)) || started_by_a_rank() { Ok(Protocol::Alone) } else { protocol }
}

pub(super) fn is_socket(fd: impl Display) -> bool {
    fs::read_link(format!("/proc/self/fd/{fd}")).is_ok_and(|file| file.to_string_lossy().starts_with("socket:"))
}

fn refuse_unsupported(variable: impl Fn(&str) -> Option<String>) -> Result<()> {
    let size = |name: &str| variable(name)?.parse::<u64>().ok();
    for Unsupported { sizes, signs, cure } in UNSUPPORTED {
        let several = sizes.iter().find(|name| size(name).is_some_and(|size| size > 1));
        let perhaps_several = signs.iter().find(|name| variable(name).is_some() && size("PMI_SIZE") != Some(1));
        if let Some(name) = several.or(perhaps_several) {
            return Err(error!(
                Launcher,
                "the launcher set {name}={}, but neither PMI_FD nor PMIX_NAMESPACE, so its processes cannot find each \
                 other; {cure}, or put `partita run -n 1` before the program to make each process a job of its own",
                variable(name).unwrap_or_default()
            ));
        }
    }
    Ok(())
}

/// The name of an empty file that a rank keeps open, by which the programs that it starts recognize it.
const RANK_MARK: &str = "partita-rank";

/// Marks this process as a rank, so that the programs that it starts do not try to join the job in its place.
pub(super) fn mark_as_rank() {
    // If this fails, such a program gets an error that says what to do.
    let _ = rustix::fs::memfd_create(RANK_MARK, rustix::fs::MemfdFlags::CLOEXEC).map(IntoRawFd::into_raw_fd);
}

/// Whether the launcher's variables are inherited from a process that has joined the job with them.
fn started_by_a_rank() -> bool {
    // In `/proc/PID/stat`, the name in parentheses is followed by the state, the parent and the process group.
    let field = |pid: i32, index| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(index)?.parse().ok()
    };
    let own = std::process::id() as i32;
    let ancestors = std::iter::successors(field(own, 1), |&pid| field(pid, 1));
    // A program in the background may have lost its parent, but stays in the rank's process group.
    ancestors.chain(field(own, 2)).any(|pid| has_our_variables(pid) && is_marked(pid))
}

fn has_our_variables(pid: i32) -> bool {
    let Ok(theirs) = fs::read(format!("/proc/{pid}/environ")) else { return false };
    let identity = ["PMI_FD", "PMI_RANK", "PMI_SIZE", "PMIX_NAMESPACE", "PMIX_RANK", "SLURM_STEP_ID", "SLURM_PROCID"];
    identity.into_iter().chain(["PALS_APID", "PALS_RANKID"]).all(|name| {
        env::var_os(name).is_none_or(|value| {
            let ours = [name.as_bytes(), b"=", value.as_bytes()].concat();
            theirs.split(|&byte| byte == 0).any(|entry| entry == ours)
        })
    })
}

fn is_marked(pid: i32) -> bool {
    let mark = format!("/memfd:{RANK_MARK} (deleted)");
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|fd| fs::read_link(fd.path()).is_ok_and(|file| file.as_os_str() == mark.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(variables: &str) -> Option<String> {
        let variable =
            |name: &str| variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()));
        refuse_unsupported(variable).err().map(|error| error.to_string())
    }

    #[test]
    fn a_launcher_without_a_known_protocol_is_refused_with_its_cure() {
        for (variables, cure) in [
            ("PMI_SIZE=4 PMI_RANK=0", "mpiexec.hydra"),
            ("PMI_SIZE=4 PALS_RANKID=0", "--pmi=pmix"),
            ("PALS_RANKID=0 PALS_LOCAL_SIZE=1", "--pmi=pmix"),
            ("ALPS_APP_PE=0", "aprun"),
            ("SLURM_STEP_NUM_TASKS=2 PALS_RANKID=1 PMI_SIZE=2", "--mpi=pmi2 or --mpi=pmix"),
            ("FLUX_JOB_SIZE=2 PALS_RANKID=1", "pmi=simple"),
            ("OMPI_COMM_WORLD_SIZE=2", "Open MPI 4"),
            ("MV2_COMM_WORLD_SIZE=2", "mpiexec.hydra"),
            ("PMI_PORT=node:1234 PMI_ID=0", "-pmi-port"),
        ] {
            assert!(refusal(variables).is_some_and(|message| message.contains(cure)), "{variables}");
        }
    }

    #[test]
    fn a_batch_script_and_a_launch_of_one_process_are_not() {
        for variables in [
            "SLURM_NTASKS=64 SLURM_PROCID=0 SLURM_JOB_ID=7",
            "PBS_JOBID=7 PBS_NODEFILE=/nodes PALS_TRANSFER=0",
            "SLURM_STEP_NUM_TASKS=1",
            "PMI_SIZE=1 PMI_RANK=0 PALS_RANKID=0",
        ] {
            assert_eq!(refusal(variables), None, "{variables}");
        }
    }
}
