//! `partita info`: what this host offers, what a job would use, and what is wrong.

mod methods;
mod text;

use std::{collections::BTreeMap, io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use partita::raw::{
    bootstrap::open_pmix,
    config::{Loaded, Settings, Transport},
    fabric::{ofi, shm, verbs},
    memory::cache_obstacle,
    topology::Machine,
};
use serde::Serialize;

use self::methods::Methods;
use crate::{installation::Installation, run::Options};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also show where `partita run` would put this many ranks
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    ranks: Option<u32>,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    /// The folder of `libmpi_abi.so.1`.
    library: Option<PathBuf>,
    pmix: bool,
    cross_memory: bool,
    registration_cache: bool,
    verbs: verbs::Probe,
    libfabric: ofi::Probe,
    topology: Option<Machine>,
    placement: Vec<Place>,
    settings: BTreeMap<String, Setting>,
    within_host: Route,
    between_hosts: Route,
    /// For each transport that a job would use.
    methods: BTreeMap<String, Methods>,
    /// Each with its cure.
    diagnoses: Vec<String>,
}

#[derive(Serialize)]
struct Place {
    rank: usize,
    /// Empty if the rank is not bound.
    cpus: Vec<usize>,
    nic: Option<String>,
}

#[derive(Serialize)]
struct Setting {
    value: serde_json::Value,
    /// `None` for a default.
    source: Option<String>,
}

#[derive(Clone, Serialize)]
struct Route {
    /// `None` if a job would fail.
    #[serde(serialize_with = "by_name")]
    transport: Option<Transport>,
    why: String,
}

impl Route {
    fn new(transport: Option<Transport>, why: impl Into<String>) -> Self {
        Self { transport, why: why.into() }
    }
}

fn by_name<S: serde::Serializer>(transport: &Option<Transport>, serializer: S) -> Result<S::Ok, S::Error> {
    transport.map(|transport| transport.to_string()).serialize(serializer)
}

pub fn main(Arguments { json, ranks, options }: Arguments) -> Result<ExitCode> {
    options.apply()?;
    let report = Report::gather(Loaded::from_variables(std::env::vars_os())?, ranks.unwrap_or(0) as usize);
    let text = if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl Report {
    fn gather(Loaded { mut settings, mut sources, ignored }: Loaded, ranks: usize) -> Self {
        let (verbs, libfabric) = (verbs::probe(&settings), ofi::probe(&settings));
        let (installation, pmix, topology) = (Installation::find(), open_pmix(), Machine::discover_with_nics());
        let cross_memory = shm::cross_memory_obstacle();

        let mut diagnoses = Vec::new();
        let tries_verbs = settings.transport == Transport::Auto && settings.verbs.enabled && !libfabric.is_preferred;
        if settings.transport == Transport::Verbs || tries_verbs {
            diagnoses.extend(verbs.diagnoses.iter().cloned());
        }
        if !matches!(settings.transport, Transport::Shm | Transport::Verbs) {
            diagnoses.extend(libfabric.diagnoses.iter().cloned());
        }
        diagnoses.extend(cross_memory.clone().filter(|_| settings.shm.cross_memory));
        diagnoses.extend(installation.as_ref().err().map(|cause| format!("C programs cannot be built: {cause}")));
        diagnoses.extend(pmix.as_ref().err().map(|cause| format!("mpirun and srun --mpi=pmix will not work: {cause}")));
        diagnoses.extend(topology.as_ref().err().map(|cause| format!("ranks are not bound: {cause}")));
        diagnoses.extend(ignored.iter().map(|name| format!("{name} is not a setting, and has no effect")));

        let between_hosts = network_route(&settings, &verbs, &libfabric);
        let no_cache = cache_obstacle(&settings.memory);
        diagnoses.extend(no_cache.clone().filter(|_| !matches!(between_hosts.transport, None | Some(Transport::Tcp))));
        let within_host = match settings.transport {
            Transport::Auto | Transport::Shm => Route::new(Some(Transport::Shm), "shared memory is the fastest way"),
            _ => between_hosts.clone(),
        };
        let methods = [&within_host, &between_hosts].into_iter().filter_map(|route| {
            let capabilities = match route.transport? {
                Transport::Shm => shm::CAPABILITIES,
                Transport::Verbs => verbs.capabilities?,
                _ => libfabric.capabilities?,
            };
            Some((route.transport?.to_string(), Methods::new(&capabilities, &settings, ranks)))
        });
        let methods = methods.collect();
        let placement = topology.as_ref().map(|machine| place(machine, &settings, &verbs, ranks)).unwrap_or_default();
        let settings = settings.keys().into_iter().map(|key| {
            // A file and JSON spell these values alike.
            let value = key.value.show().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
            (key.path(), Setting { value, source: sources.remove(&key.path()) })
        });
        Self {
            version: env!("CARGO_PKG_VERSION"),
            library: installation.ok().map(|installation| installation.library),
            pmix: pmix.is_ok(),
            cross_memory: cross_memory.is_none(),
            registration_cache: no_cache.is_none() && !verbs.forbids_cache,
            settings: settings.collect(),
            topology: topology.ok(),
            verbs,
            libfabric,
            placement,
            within_host,
            between_hosts,
            methods,
            diagnoses,
        }
    }
}

fn network_route(settings: &Settings, verbs: &verbs::Probe, libfabric: &ofi::Probe) -> Route {
    let by_verbs = verbs.choice.as_ref().map(|choice| format!("port {} of {} is usable", choice.port, choice.device));
    let by_libfabric =
        libfabric.chosen.as_ref().map(|chosen| format!("libfabric has {} on {}", chosen.name, chosen.interface));
    let forced = |found: Option<String>| {
        let transport = found.is_some().then_some(settings.transport);
        let found = found.unwrap_or("it cannot be used; see the diagnoses".into());
        Route::new(transport, format!("the settings ask for {}, and {found}", settings.transport))
    };
    match settings.transport {
        Transport::Shm => Route::new(None, "the settings ask for shm, which does not leave the host"),
        Transport::Verbs => forced(by_verbs),
        Transport::Tcp | Transport::Ofi => forced(by_libfabric),
        Transport::Auto if libfabric.is_preferred => Route::new(Some(Transport::Ofi), by_libfabric.unwrap_or_default()),
        Transport::Auto => {
            let is_tcp = libfabric.chosen.as_ref().is_none_or(ofi::Provider::uses_sockets);
            let fallback = if is_tcp { Transport::Tcp } else { Transport::Ofi };
            let no_verbs = if settings.verbs.enabled { "no RDMA port is usable" } else { "verbs.enabled is false" };
            match (by_verbs.filter(|_| settings.verbs.enabled), by_libfabric) {
                (Some(why), _) => Route::new(Some(Transport::Verbs), why),
                (None, Some(why)) => Route::new(Some(fallback), format!("{no_verbs}, and {why}")),
                (None, None) => {
                    Route::new(None, format!("{no_verbs}, and libfabric cannot be used; see the diagnoses"))
                }
            }
        }
    }
}

fn place(machine: &Machine, settings: &Settings, verbs: &verbs::Probe, ranks: usize) -> Vec<Place> {
    let shares = machine.place(ranks, settings.bind);
    let all: Vec<usize> = machine.nodes.iter().flat_map(|node| node.cores.concat()).collect();
    // Of a machine that is only described, nothing says which ports are active.
    let devices: Vec<_> = if machine.is_real {
        verbs.candidates.iter().map(String::as_str).collect()
    } else {
        machine.nics.iter().map(|nic| nic.name.as_str()).collect()
    };
    let place = |rank| {
        let nic = devices.get(machine.nearest(&devices, shares.get(rank).map_or(&all[..], Vec::as_slice), rank));
        Place { rank, cpus: shares.get(rank).cloned().unwrap_or_default(), nic: nic.map(|name| name.to_string()) }
    };
    (0..ranks).map(place).collect()
}
