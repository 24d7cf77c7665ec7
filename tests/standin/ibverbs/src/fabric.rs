//! Running a fabric, and what a process on it may ask.

use crate::{
    Counts, Device, Fault, Report, Setup, nic,
    protocol::{self, Answer, Request},
};
use serde::de::DeserializeOwned;
use std::{
    env,
    ffi::OsString,
    fs, io,
    os::unix::{
        fs::symlink,
        net::{UnixListener, UnixStream},
    },
    process::Command,
    thread::{self, JoinHandle},
};
use tempfile::TempDir;

/// Devices and the network between them, which work until this value is dropped.
pub struct Fabric {
    /// The NIC stops when this socket closes.
    lifeline: UnixStream,
    thread: JoinHandle<(Vec<Report>, Vec<String>)>,
    folder: TempDir,
}

impl Fabric {
    pub fn start(setup: Setup) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("standin-").tempdir()?;
        // Cargo puts the library beside a test, and one folder below a program.
        let places = ["libstandin_ibverbs.so", "deps/libstandin_ibverbs.so"];
        let program = env::current_exe()?;
        let library = places.iter().rev().map(|place| program.with_file_name(place)).find(|path| path.exists());
        let library = library.ok_or_else(|| io::Error::other("libstandin_ibverbs.so is not built"))?;
        symlink(library, folder.path().join("libibverbs.so.1"))?;
        for (index, class) in setup.devices.iter().enumerate().filter_map(|(n, it)| Some((n, it.traffic_class?))) {
            let port = folder.path().join(format!("standin{index}/tc/1"));
            fs::create_dir_all(&port)?;
            fs::write(port.join("traffic_class"), format!("Global tclass={class}\n"))?;
        }
        let listener = UnixListener::bind(folder.path().join(protocol::SOCKET))?;
        let (lifeline, other_end) = UnixStream::pair()?;
        let thread = thread::Builder::new().name("standin".into()).spawn(|| nic::run(setup, listener, other_end))?;
        Ok(Self { lifeline, thread, folder })
    }

    /// Makes a command and its descendants load the stand-in in place of libibverbs.
    pub fn attach(&self, command: &mut Command) {
        let mut paths = OsString::from(self.folder.path());
        if let Some(more) = env::var_os("LD_LIBRARY_PATH").filter(|more| !more.is_empty()) {
            paths.extend([":".as_ref(), &*more]);
        }
        command.env("LD_LIBRARY_PATH", paths).env(protocol::FOLDER, self.folder.path());
    }

    /// Stops the fabric. Returns what each process has done on each device, and the violations.
    pub fn finish(self) -> (Vec<Report>, Vec<String>) {
        drop(self.lifeline);
        self.thread.join().expect("the stand-in's NIC works")
    }
}

fn ask<T: DeserializeOwned>(request: Request) -> T {
    protocol::connect().and_then(|socket| protocol::call(&socket, &request)).expect("this process runs on a stand-in")
}

/// In a process on a fabric: what each process has done on each device so far.
pub fn reports() -> Vec<Report> {
    ask(Request::Reports)
}

/// In a process on a fabric: what this process has done so far, on all devices.
pub fn counts() -> Counts {
    reports().into_iter().filter(|report| report.pid as u32 == std::process::id()).map(|report| report.counts).sum()
}

/// In a process on a fabric: adds a fault, for all processes.
pub fn inject(fault: Fault) {
    ask::<Answer<()>>(Request::Inject(fault)).unwrap();
}

/// In a process on a fabric: changes a device, for example to cut its link.
pub fn change_device(index: usize, change: impl FnOnce(&mut Device)) {
    let mut device = ask::<Vec<Device>>(Request::Devices).swap_remove(index);
    change(&mut device);
    ask::<Answer<()>>(Request::Change(index, device)).unwrap();
}
