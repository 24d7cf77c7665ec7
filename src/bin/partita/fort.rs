//! The wrapper for Fortran.
//!
//! A compiled module belongs to one version of one compiler. So Partita ships the source of its modules, and the wrapper
//! compiles it into the user's cache when it first meets a compiler.

use std::{
    env,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

use crate::{
    cc::{Arguments, Language, Needs, Wrapper},
    installation::Installation,
};

const FORTRAN: Language = Language {
    name: "Fortran",
    default: "gfortran",
    flags: &["-fc=", "-f90=", "-f77="],
    variables: &["PARTITA_FC", "MPICH_FC", "OMPI_FC"],
};

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let wrapper = Wrapper::new(arguments, &FORTRAN)?;
    let installation = Installation::find()?;
    let folders = ["fortran", "partita/fortran"].map(|folder| installation.library.join(folder));
    let sources = folders.iter().find(|folder| folder.join("mpi.F90").exists());
    let sources = sources.with_context(|| format!("{} lacks the Fortran modules' source", folders[1].display()))?;

    let mut needs = Needs::of(&installation);
    let modules = modules(&wrapper.compiler, &sources.join("mpi.F90"))?;
    needs.include_folders.splice(..0, modules.into_iter().chain([sources.clone()]));
    needs.libraries.insert(0, "partita_fortran".into());
    wrapper.run(&needs)
}

/// The folder of the compiled modules, if there can be any for this compiler.
fn modules(compiler: &[OsString], source: &Path) -> Result<Option<PathBuf>> {
    // The modules are compiled in another folder, where a relative path would name nothing.
    let is_path = compiler[0].as_encoded_bytes().contains(&b'/');
    let program = if is_path { std::path::absolute(&compiler[0])?.into() } else { compiler[0].clone() };
    let command = || {
        let mut command = Command::new(&program);
        // Standard input may hold the program.
        command.args(&compiler[1..]).stdin(Stdio::null());
        command
    };
    // The wrapper reports a missing compiler when it needs one.
    let Ok(version) = command().arg("--version").output() else { return Ok(None) };
    let version = String::from_utf8_lossy(&version.stdout);
    // The library reads the array descriptors of these two alone.
    if !["GNU Fortran", "flang"].iter().any(|known| version.contains(known)) {
        let name = compiler[0].display();
        eprintln!(
            "partita: {name} is neither gfortran nor flang, so it gets mpif.h but not the modules mpi and mpi_f08"
        );
        return Ok(None);
    }

    let mut hasher = DefaultHasher::new();
    let text = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
    (compiler, version.lines().next(), env::consts::ARCH, text).hash(&mut hasher);
    let folder = cache()?.join(format!("{:016x}", hasher.finish()));
    let is_complete = || ["partita_mpi_types.mod", "mpi.mod", "mpi_f08.mod"].iter().all(|it| folder.join(it).exists());
    if !is_complete() {
        // The lock only saves work in a parallel build, so a file system without locks does no harm.
        let _lock = File::create(folder.with_extension("lock")).inspect(|file| _ = file.lock());
        if !is_complete() {
            compile(command(), source, &folder)
                .with_context(|| format!("cannot compile the Fortran modules into {}", folder.display()))?;
        }
    }
    Ok(Some(folder))
}

/// Other processes, on any host, see each module either whole or not at all.
fn compile(mut compiler: Command, source: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let draft = tempfile::Builder::new().prefix("draft").tempdir_in(folder)?;
    let output = compiler.args(["-fsyntax-only", "-w"]).arg(source).current_dir(&draft).output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", messages.lines().take(20).collect::<Vec<_>>().join("\n"));
    for module in fs::read_dir(&draft)? {
        let module = module?;
        fs::rename(module.path(), folder.join(module.file_name()))?;
    }
    Ok(())
}

/// The user's cache, or a private folder among the temporary files if that cannot be written.
fn cache() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let usual = named.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|cache| cache.join("partita/fortran"));
    let is_writable = |folder: &PathBuf| fs::create_dir_all(folder).is_ok() && access(folder, Access::WRITE_OK).is_ok();
    if let Some(folder) = usual.filter(is_writable) {
        return Ok(folder);
    }
    let user = rustix::process::geteuid().as_raw();
    let folder = env::temp_dir().join(format!("partita-fortran-{user}"));
    _ = DirBuilder::new().mode(0o700).create(&folder);
    ensure!(
        folder.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o022 == 0),
        "there is no folder for the Fortran modules: {} is not this user's alone; name another in XDG_CACHE_HOME",
        folder.display()
    );
    Ok(folder)
}
