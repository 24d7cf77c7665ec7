//! The compiler wrappers: the system's compiler, with the flags that Partita's library needs.
//!
//! They answer the questions that build systems put to MPICH's and Open MPI's wrappers.

use std::{
    ffi::{OsStr, OsString},
    io::Write,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, bail};

use crate::installation::Installation;

/// The help of every wrapper, whose own flags the parser must leave among the compiler's.
const FLAGS: &str = "\
Arguments for the compiler. The wrapper takes these for itself:

-show, --showme: print the command, and do not run it

-compile_info, -link_info: print the command for compiling, or for linking

--showme:compile, --showme:link: print the flags alone. There are also :command, :incdirs, :libdirs, :libs and :version

-cc=COMPILER, -cxx=COMPILER, -fc=COMPILER: use this compiler";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, help = "Arguments for the compiler", long_help = FLAGS)]
    arguments: Vec<OsString>,
}

/// How the compiler of one language is chosen.
pub struct Language {
    pub name: &'static str,
    pub default: &'static str,
    /// The flags that name another compiler.
    pub flags: &'static [&'static str],
    /// The variables that name another; the first that is set counts. `CC` is not one: builds set it to this wrapper.
    pub variables: &'static [&'static str],
}

pub const C: Language =
    Language { name: "C", default: "cc", flags: &["-cc="], variables: &["PARTITA_CC", "MPICH_CC", "OMPI_CC"] };
pub const CXX: Language = Language {
    name: "C++",
    default: "c++",
    flags: &["-cxx=", "-CC=", "-cc="],
    variables: &["PARTITA_CXX", "MPICH_CXX", "OMPI_CXX"],
};

/// What a program needs to be built against Partita.
pub struct Needs {
    pub include_folders: Vec<PathBuf>,
    pub library_folders: Vec<PathBuf>,
    /// Names for `-l`, in the order of linking.
    pub libraries: Vec<String>,
}

impl Needs {
    /// Those of a C program.
    pub fn of(Installation { library, include, .. }: &Installation) -> Self {
        Self {
            include_folders: vec![include.clone()],
            library_folders: vec![library.clone()],
            libraries: vec!["mpi_abi".into()],
        }
    }

    fn compile_flags(&self) -> Vec<OsString> {
        self.include_folders.iter().map(|folder| joined("-I", folder)).collect()
    }

    fn link_flags(&self) -> Vec<OsString> {
        let mut flags = Vec::new();
        for folder in &self.library_folders {
            flags.push(joined("-L", folder));
            // `-Wl` would split the name at its commas.
            if folder.as_os_str().as_bytes().contains(&b',') {
                flags.extend(["-Xlinker".into(), joined("-rpath=", folder)]);
            } else {
                flags.push(joined("-Wl,-rpath,", folder));
            }
        }
        // A compiler with a system root of its own, such as conda-forge's, sees neither this host's hwloc nor its glibc.
        flags.push("-Wl,--allow-shlib-undefined".into());
        flags.extend(self.libraries.iter().map(|name| joined("-l", name)));
        flags
    }
}

fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    OsString::from_iter([flag.as_ref(), value.as_ref()])
}

/// What the wrapper is asked to print instead of compiling.
#[derive(Clone, Copy, PartialEq)]
enum Question {
    Line,
    CompileLine,
    LinkLine,
    Compiler,
    CompileFlags,
    LinkFlags,
    IncludeFolders,
    LibraryFolders,
    Libraries,
    Version,
}

impl Question {
    fn parse(argument: &OsStr) -> Result<Option<Self>> {
        let Some(flag) = argument.to_str().and_then(|word| word.strip_prefix('-')) else { return Ok(None) };
        Ok(Some(match flag.strip_prefix('-').unwrap_or(flag) {
            "show" | "showme" => Self::Line,
            "compile_info" | "compile-info" => Self::CompileLine,
            "link_info" | "link-info" => Self::LinkLine,
            "showme:command" => Self::Compiler,
            "showme:compile" | "show-compile-info" => Self::CompileFlags,
            "showme:link" | "show-link-info" => Self::LinkFlags,
            "showme:incdirs" => Self::IncludeFolders,
            "showme:libdirs" => Self::LibraryFolders,
            "showme:libs" => Self::Libraries,
            "showme:version" => Self::Version,
            other if other.starts_with("showme:") => {
                bail!("-{flag}: expected command, compile, link, incdirs, libdirs, libs or version after the colon")
            }
            _ => return Ok(None),
        }))
    }
}

/// One call of a wrapper.
pub struct Wrapper {
    language: &'static Language,
    /// The compiler's name and its own arguments, such as `ccache gcc -m64`. It is not empty.
    pub compiler: Vec<OsString>,
    /// The arguments that go to the compiler.
    pub arguments: Vec<OsString>,
    question: Option<Question>,
}

impl Wrapper {
    pub fn new(Arguments { arguments: given }: Arguments, language: &'static Language) -> Result<Self> {
        let words = |name: &[u8]| -> Option<Vec<OsString>> {
            let words = name.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            Some(words.map(|word| OsStr::from_bytes(word).into()).collect()).filter(|words: &Vec<_>| !words.is_empty())
        };
        let mut compiler = language.variables.iter().find_map(|name| words(std::env::var_os(name)?.as_bytes()));
        let (mut arguments, mut question) = (Vec::new(), None);
        for argument in given {
            if let Some(name) = language.flags.iter().find_map(|flag| argument.as_bytes().strip_prefix(flag.as_bytes()))
            {
                compiler = Some(words(name).with_context(|| format!("{} names no compiler", argument.display()))?);
            } else if let Some(asked) = Question::parse(&argument)? {
                question = Some(asked);
            } else {
                arguments.push(argument);
            }
        }
        Ok(Self { language, compiler: compiler.unwrap_or_else(|| vec![language.default.into()]), arguments, question })
    }

    /// Answers the question, or becomes the compiler.
    pub fn run(self, needs: &Needs) -> Result<ExitCode> {
        let stops_early =
            |word: &OsString| ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"].iter().any(|it| word == it);
        let may_link = !self.arguments.iter().any(stops_early);
        let line = |links: bool| {
            let link_flags = if links { needs.link_flags() } else { Vec::new() };
            [self.compiler.clone(), needs.compile_flags(), self.arguments.clone(), link_flags].concat()
        };
        let Some(question) = self.question else {
            // With no input, as in `-v`, a library on the line would make the compiler link an empty program.
            let is_input = |word: &OsString| {
                word == "-" || !word.as_bytes().starts_with(b"-") || word.as_bytes().starts_with(b"-l")
            };
            let line = line(may_link && self.arguments.iter().any(is_input));
            return Err(Command::new(&line[0]).args(&line[1..]).exec()).with_context(|| {
                let variable = self.language.variables[0];
                format!("cannot run {}; install it, or name a compiler in {variable}", line[0].display())
            });
        };
        let words = match question {
            Question::Line => line(may_link),
            Question::CompileLine => line(false),
            Question::LinkLine => line(true),
            Question::Compiler => self.compiler.clone(),
            Question::CompileFlags => needs.compile_flags(),
            Question::LinkFlags => needs.link_flags(),
            Question::IncludeFolders => needs.include_folders.iter().map(Into::into).collect(),
            Question::LibraryFolders => needs.library_folders.iter().map(Into::into).collect(),
            Question::Libraries => needs.libraries.iter().map(Into::into).collect(),
            Question::Version => {
                writeln!(
                    std::io::stdout(),
                    "Partita {} (Language: {})",
                    env!("CARGO_PKG_VERSION"),
                    self.language.name
                )?;
                return Ok(ExitCode::SUCCESS);
            }
        };
        let mut text = words.iter().map(|word| quoted(word.as_bytes())).collect::<Vec<_>>().join(&b' ');
        text.push(b'\n');
        std::io::stdout().write_all(&text)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The word as a shell reads it. CMake knows double quotes only, and expects them after the flag: `-I"/a b"`.
fn quoted(word: &[u8]) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"-_./,:=+@%".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return word.into();
    }
    let flag = ["-I", "-L", "-Wl,"].into_iter().map(str::as_bytes).find(|flag| word.starts_with(flag));
    let (flag, value) = word.split_at(flag.map_or(0, <[u8]>::len));
    let escaped = value.iter().flat_map(|&byte| b"\"\\$`".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    [flag, b"\"", &escaped.collect::<Vec<_>>(), b"\""].concat()
}

/// The wrapper for C or C++.
pub fn main(arguments: Arguments, language: &'static Language) -> Result<ExitCode> {
    Wrapper::new(arguments, language)?.run(&Needs::of(&Installation::find()?))
}
