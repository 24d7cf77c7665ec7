//! `partita cc` and `partita cxx`: the system's compiler, with the flags that Partita's C library needs.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};

use crate::installation::Installation;

#[derive(clap::Args)]
pub struct Arguments {
    /// Arguments for the compiler. With -show, the command is printed and not run
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// A compiler, and the variable that names another. It is not `CC`, which builds set to this wrapper.
pub struct Compiler {
    default: &'static str,
    variable: &'static str,
}

pub const C: Compiler = Compiler { default: "cc", variable: "PARTITA_CC" };
pub const CXX: Compiler = Compiler { default: "c++", variable: "PARTITA_CXX" };

pub fn main(Arguments { mut arguments }: Arguments, compiler: Compiler) -> Result<ExitCode> {
    let Installation { library, include } = Installation::find()?;
    let given = |flags: &[&str]| arguments.iter().any(|argument| flags.iter().any(|flag| argument == flag));
    let show = given(&["-show"]);
    // With no input, as in `-v`, a library on the line would make the compiler link an empty program.
    let has_input = arguments.iter().any(|argument| argument == "-" || !argument.as_encoded_bytes().starts_with(b"-"));
    let links = (show || has_input) && !given(&["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"]);
    arguments.retain(|argument| argument != "-show");

    let flag = |flag: &str, folder: &Path| OsString::from_iter([flag.as_ref(), folder.as_os_str()]);
    let name = std::env::var(compiler.variable).ok().filter(|name| !name.trim().is_empty());
    let mut line: Vec<OsString> =
        name.as_deref().unwrap_or(compiler.default).split_whitespace().map(Into::into).collect();
    line.push(flag("-I", &include));
    line.extend(arguments);
    if links {
        line.extend([flag("-L", &library), flag("-Wl,-rpath,", &library), "-lmpi_abi".into()]);
    }
    if show {
        // Build systems read this line, and know double quotes only.
        let quote = |word: &OsString| match word.to_string_lossy() {
            word if word.contains(' ') => format!("\"{word}\""),
            word => word.into_owned(),
        };
        println!("{}", line.iter().map(quote).collect::<Vec<_>>().join(" "));
        return Ok(ExitCode::SUCCESS);
    }
    Err(Command::new(&line[0]).args(&line[1..]).exec()).with_context(|| {
        format!("cannot run {}; install it, or name a compiler in {}", line[0].display(), compiler.variable)
    })
}
