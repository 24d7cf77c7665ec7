//! Writes the exported functions.

use std::fmt::Write;

use quote::ToTokens;

use crate::{
    c,
    entry::{Area, Body, Entry},
};

pub fn source(areas: &[Area]) -> String {
    let mut source = String::new();
    for entry in areas.iter().flat_map(|area| &area.entries) {
        write_entry(&mut source, entry).expect("a string takes any text");
    }
    source
}

/// Both names jump to one private function, so neither depends on what a profiler does to the other.
fn write_entry(source: &mut String, entry: &Entry) -> std::fmt::Result {
    let Entry { name, parameters, .. } = entry;
    let declared: String =
        parameters.iter().map(|(name, kind)| format!("{name}: {}, ", kind.to_token_stream())).collect();
    let passed: String = parameters.iter().map(|(name, _)| format!("{name}, ")).collect();
    let result = entry.result.as_ref().map_or("i32".to_owned(), |result| result.to_token_stream().to_string());
    let scope = scope(entry);
    // The two widths of a call share their messages.
    let called = name.strip_suffix("_c").unwrap_or(name);
    let (mut run, mut passed) = (name, passed);
    let body = match &entry.body {
        Body::Widen(large) => {
            let widen = |(name, kind): &(String, _)| match c::head(kind).as_str() {
                "i32" | "isize" => format!("{name} as _, "),
                _ => format!("{name}, "),
            };
            (run, passed) = (large, parameters.iter().map(widen).collect());
            None
        }
        Body::Call { function, arguments } if entry.result.is_some() => {
            Some(format!("{function}({})", arguments.join(", ")))
        }
        Body::Call { function, arguments } => Some(format!(
            "match stop_panics({called:?}, #[inline(always)] move || {function}({})) {{
                 Ok(()) => 0,
                 Err(failure) => failure.raise({called:?}, {scope}),
             }}",
            arguments.join(", ")
        )),
        Body::Unsupported => Some(format!("Failure::not_offered().raise({called:?}, {scope})")),
        Body::Answer(code) => Some(format!("calls::tools::answer({code})")),
    };
    // Only a call that returns an error code can run the program's code, which may throw.
    let abi = if entry.result.is_none() { "C-unwind" } else { "C" };
    if let Some(body) = body {
        writeln!(source, "#[inline(never)] extern {abi:?} fn run_{name}({declared}) -> {result} {{ {body} }}")?;
    }
    for twin in ["", "P"] {
        writeln!(
            source,
            "#[unsafe(no_mangle)] extern {abi:?} fn {twin}{name}({declared}) -> {result} {{ run_{run}({passed}) }}"
        )?;
    }
    Ok(())
}

/// The expression for the object whose error handler hears of a failure.
fn scope(entry: &Entry) -> String {
    let has_handler = |kind: &syn::Type| matches!(c::head(kind).as_str(), "Comm" | "Win" | "Session" | "File");
    let scope = entry.parameters.iter().find_map(|(name, kind)| match c::inner(kind) {
        None if has_handler(kind) => Some(format!("Scope::{}({name})", c::head(kind))),
        Some(inner) if c::head(kind) == "InOut" && has_handler(inner) => {
            Some(format!("{name}.get().map_or(Scope::Process, Scope::{})", c::head(inner)))
        }
        _ => None,
    });
    match scope {
        _ if matches!(entry.name.as_str(), "MPI_File_open" | "MPI_File_delete") => "Scope::File(MPI_FILE_NULL)".into(),
        Some(scope) => scope,
        None => "Scope::Process".into(),
    }
}
