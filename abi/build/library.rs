//! Compiles the thin libraries that stand on `libmpi_abi.so.1`, and puts them beside it.
//!
//! Cargo gives a build script only `OUT_DIR`, which lies three levels below the folder of the profile. The libraries go to the
//! latter, so that a build folder can be used in place. They are compiled again only when their text has changed.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

pub struct Library {
    /// Below the folder of `libmpi_abi.so`.
    pub folder: &'static str,
    pub soname: String,
    /// One translation unit. It may include files of `abi/` and of `OUT_DIR`.
    pub source: String,
    /// The sonames of our other libraries that it loads.
    pub needs: Vec<&'static str>,
}

/// Where a library finds the others, in a build folder and in an installation. As `DT_RPATH` it beats `LD_LIBRARY_PATH`, where
/// the real libraries of these names may be.
const SEARCH_PATH: &str = "-Wl,--disable-new-dtags,-rpath,$ORIGIN:$ORIGIN/..:$ORIGIN/../..";

pub fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into()
}

pub fn profile_folder() -> PathBuf {
    out_dir().ancestors().nth(3).expect("OUT_DIR is PROFILE/build/PACKAGE/out").into()
}

/// A command without its environment, which may hold secrets.
fn words(command: &Command) -> String {
    format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()))
}

/// Gives the command's output.
pub fn run(command: &mut Command) -> Vec<u8> {
    let words = words(command);
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {words}: {error}"));
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{words} failed:\n{messages}");
    messages.lines().for_each(|line| println!("cargo::warning={line}"));
    output.stdout
}

/// Makes `name`, below the folder of `libmpi_abi.so`, a symbolic link.
pub fn link(name: &str, target: &str) {
    let path = profile_folder().join(name);
    if path.symlink_metadata().is_err() {
        symlink(target, &path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
}

/// Writes the file `name`, below the folder of `libmpi_abi.so`, unless it has this text already.
pub fn write(name: &str, text: &str) {
    let path = profile_folder().join(name);
    if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
        return;
    }
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
    written.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
}

pub fn build(libraries: Vec<Library>) {
    let is_optimized = !matches!(env::var("OPT_LEVEL").as_deref(), Ok("0" | "1"));
    let compiler =
        cc::Build::new().opt_level(if is_optimized { 2 } else { 0 }).debug(false).warnings(false).get_compiler();
    thread::scope(|scope| {
        for library in &libraries {
            scope.spawn(|| library.build(&compiler).unwrap_or_else(|error| panic!("{}: {error}", library.soname)));
        }
    });
    link("libmpi_abi.so.1", "libmpi_abi.so");
}

impl Library {
    fn build(&self, compiler: &cc::Tool) -> std::io::Result<()> {
        let folder = profile_folder().join(self.folder);
        let work = profile_folder().join("abi-sources").join(self.folder).join(&self.soname);
        let [source, draft, record] = ["source.c", "draft", "compiled"].map(|name| work.join(name));
        fs::create_dir_all(&folder).and(fs::create_dir_all(&work))?;
        fs::write(&source, &self.source)?;

        let shared = |soname: &str, output: &Path| {
            let mut command = compiler.to_command();
            command.args(["-shared", "-fPIC", &format!("-Wl,-soname,{soname}"), "-o"]).arg(output);
            command
        };
        let mut command = shared(&self.soname, &draft);
        // An exception from the program's callback unwinds through these libraries.
        command.args(["-fexceptions", "-fno-plt", "-Wall", "-Werror=implicit-function-declaration", SEARCH_PATH]);
        command.args(["-Wl,-z,nodelete", "-Wl,--no-as-needed"]).arg(&source);
        command.args(self.needs.iter().map(|soname| work.join(soname))).args(["-Wl,--as-needed", "-ldl"]);

        let includes = [PathBuf::from("-I"), out_dir(), "-I".into(), env::current_dir()?];
        let mut text = run(compiler.to_command().args(&includes).args(["-E", "-P"]).arg(&source));
        text.extend(words(&command).bytes());
        if folder.join(&self.soname).exists() && fs::read(&record).is_ok_and(|compiled| compiled == text) {
            return Ok(());
        }
        // An empty library of the right name is all that the linker needs, so the real ones may be built later.
        for soname in &self.needs {
            run(shared(soname, &work.join(soname)).args(["-x", "c", "/dev/null"]));
        }
        run(command.args(&includes));
        // A running program may have the old file mapped.
        fs::rename(draft, folder.join(&self.soname))?;
        fs::write(record, text)
    }
}
