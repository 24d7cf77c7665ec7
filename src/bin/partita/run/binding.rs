//! The CPUs of the ranks of one host.

use anyhow::Result;
use partita::raw::{config::Binding, topology::Machine};
use rustix::thread::CpuSet;

/// The CPUs of each rank; empty if the ranks are not bound.
pub fn shares(ranks: u32, binding: Binding) -> Result<Vec<CpuSet>> {
    // A single rank would get all cores anyway.
    if binding == Binding::None || ranks == 1 {
        return Ok(Vec::new());
    }
    let machine = match Machine::discover() {
        Ok(machine) if machine.is_real => machine,
        outcome => {
            let why = outcome.err().map_or("hwloc describes another machine".into(), |cause| cause.to_string());
            let asked = std::env::var_os("PARTITA_BIND").is_some();
            log::log!(if asked { log::Level::Warn } else { log::Level::Info }, "the ranks are not bound: {why}");
            return Ok(Vec::new());
        }
    };
    let bind = |(rank, cpus): (usize, Vec<usize>)| {
        log::info!("rank {rank} is bound to CPUs {cpus:?}");
        let mut set = CpuSet::new();
        for cpu in cpus {
            anyhow::ensure!(
                cpu < CpuSet::MAX_CPU,
                "cannot bind to CPU {cpu}, past the limit of {}; use --bind none",
                CpuSet::MAX_CPU
            );
            set.set(cpu);
        }
        Ok(set)
    };
    machine.place(ranks as usize, binding).into_iter().enumerate().map(bind).collect()
}

/// Prints the CPUs of a rank, which are this process's unless they are given.
pub fn report(rank: usize, cpus: Option<CpuSet>) {
    let Some(set) = cpus.or_else(|| rustix::thread::sched_getaffinity(None).ok()) else { return };
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
    let host = rustix::system::uname();
    let line = format!("partita: rank {rank} on {} may use CPUs {cpus:?}\n", host.nodename().to_string_lossy());
    eprint!("{line}");
}
