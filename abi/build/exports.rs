//! Writes the exported functions, and the adapters that call the program's functions.
//!
//! [`import`] and [`adapter`] are where this ABI's values become those of `src/mpi`, and the reverse.

use std::fmt::Write;

use quote::ToTokens;

use crate::{
    c,
    entry::{Area, Body, Callback, Entry, parameter, read_callbacks},
    parse,
};

/// Who holds the functions.
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "each of the two build scripts uses one")]
pub enum Role {
    /// `libmpi_abi.so.1` exports them, and passes each call on if the program has them too: see `src/host.rs`.
    Library,
    /// A Rust program lists them in a table. It must not export them, because the other ABIs have the same names.
    Host,
}

/// The functions so far, each with the name by which the library finds it in a host's table.
struct Exported {
    role: Role,
    rows: Vec<(String, String)>,
}

impl Exported {
    /// Lists a function, and gives the statement with which the library passes its call on.
    fn add(&mut self, key: &str, function: &str, pointer: &str, arguments: &str) -> String {
        let index = self.rows.len();
        self.rows.push((key.into(), function.into()));
        match self.role {
            Role::Host => String::new(),
            Role::Library => format!(
                "if let Some(hosted) = crate::host::function({index}) {{
                     return unsafe {{ std::mem::transmute::<*const (), {pointer}>(hosted)({arguments}) }};
                 }}"
            ),
        }
    }

    fn attribute(&self) -> &str {
        if self.role == Role::Library { "#[unsafe(no_mangle)]" } else { "" }
    }

    fn table(&self) -> String {
        let (rows, len) = (self.rows.iter(), self.rows.len());
        if self.role == Role::Library {
            let names: String = rows.map(|(key, _)| format!("c{key:?},\n")).collect();
            return format!("pub static NAMES: [&std::ffi::CStr; {len}] = [{names}];");
        }
        let rows: String = rows.map(|(key, function)| format!("Row(c{key:?}.as_ptr(), {function} as _),\n")).collect();
        format!("pub static TABLE: [Row; {len} + 1] = [{rows} Row(std::ptr::null(), std::ptr::null())];")
    }
}

pub fn source(areas: &[Area], role: Role) -> String {
    let mut source: String = read_callbacks().map(|callback| adapter(&callback)).collect();
    let mut exported = Exported { role, rows: Vec::new() };
    for entry in areas.iter().flat_map(|area| &area.entries) {
        write_entry(&mut source, entry, &mut exported).expect("a string takes any text");
    }
    source + &front(&mut exported) + &exported.table()
}

/// The functions of `src/front.rs`. No standard fixes them or the structures that they show, so their names in a host's
/// table end with a digest of those files.
fn front(exported: &mut Exported) -> String {
    let files = ["src/front.rs", "declarations/table.rs", "declarations/status.rs"].map(parse);
    let text: String = files.iter().map(|file| file.to_token_stream().to_string()).collect();
    let digest = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    let digest = digest.fold(0u32, |digest, byte| digest.wrapping_mul(31).wrapping_add(byte.into()));
    let mut source = String::new();
    for item in &files[0].items {
        let syn::Item::Fn(syn::ItemFn { vis: syn::Visibility::Public(_), sig, .. }) = item else { continue };
        let (name, declared, result) =
            (sig.ident.to_string(), sig.inputs.to_token_stream(), sig.output.to_token_stream());
        let passed: String = sig.inputs.iter().map(|input| parameter(input).0 + ", ").collect();
        let pointer = format!("extern \"C-unwind\" fn({declared}) {result}");
        let forward = exported.add(&format!("{name}@{digest:x}"), &name, &pointer, &passed);
        source += &format!(
            "{} extern \"C-unwind\" fn {name}({declared}) {result} {{ {forward} crate::front::{name}({passed}) }}\n",
            exported.attribute()
        );
    }
    source
}

/// The declaration of a parameter in this ABI, and the statement that converts it. Handles, constants and statuses have
/// the same form in the standard ABI as in `src/mpi`, so only a callback needs one.
fn import(name: &str, kind: &syn::Type) -> (String, String) {
    match (c::head(kind).as_str(), c::inner(kind).map(c::head)) {
        ("Callback", Some(function)) => {
            (format!("{name}: usize, "), format!("let {name} = callback::<{function}>({name}, call_{function});"))
        }
        _ => (format!("{name}: {}, ", kind.to_token_stream()), String::new()),
    }
}

/// The function that calls a C function of this type. Its `unsafe` is sound because the program has passed the address as
/// such a function, or a library on top of this one as a closure.
fn adapter(callback: &Callback) -> String {
    let parameters = || callback.parameters.iter().map(ToTokens::to_token_stream).enumerate();
    let declared: String = parameters().map(|(index, kind)| format!("p{index}: {kind}, ")).collect();
    let passed: String = parameters().map(|(index, _)| format!("p{index}, ")).collect();
    let result = if callback.returns_code { "-> i32" } else { "" };
    let (name, rest) = (&callback.name, if callback.is_variadic() { "..." } else { "" });
    format!(
        "fn call_{name}(code: Code, {declared}) {result} {{
             type C = unsafe extern \"C-unwind\" fn({declared}{rest}) {result};
             type Adapter = unsafe extern \"C-unwind\" fn(usize, {declared}) {result};
             use std::{{mem::transmute, ptr::with_exposed_provenance as at}};
             match Closure::behind(code) {{
                 None => unsafe {{ transmute::<*const (), C>(at(code.0))({passed}) }},
                 Some(it) => unsafe {{ transmute::<*const (), Adapter>(at(it.adapter))(it.function, {passed}) }},
             }}
         }}\n"
    )
}

/// Both names jump to one private function, so neither depends on what a profiler does to the other.
fn write_entry(source: &mut String, entry: &Entry, exported: &mut Exported) -> std::fmt::Result {
    let Entry { name, parameters, .. } = entry;
    let (declared, conversions): (String, String) = parameters.iter().map(|(name, kind)| import(name, kind)).unzip();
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
    };
    // Only a call that returns an error code can run the program's code, which may throw.
    let abi = if entry.result.is_none() { "C-unwind" } else { "C" };
    if let Some(body) = body {
        let inline = if entry.is_inlined { "always" } else { "never" };
        writeln!(
            source,
            "#[inline({inline})] extern {abi:?} fn run_{name}({declared}) -> {result} {{ {conversions} {body} }}"
        )?;
    }
    let (call, own): (_, String) =
        (format!("run_{run}({passed})"), parameters.iter().map(|(name, _)| format!("{name}, ")).collect());
    let forward = exported.add(name, name, &format!("extern {abi:?} fn({declared}) -> {result}"), &own);
    let observed = match entry.result {
        None => format!("Observed::begin({called:?}, {}).end({call})", bytes(entry)),
        Some(_) => call.clone(),
    };
    writeln!(
        source,
        "#[cold] #[inline(never)] extern {abi:?} fn observe_{name}({declared}) -> {result} {{ {forward} {observed} }}"
    )?;
    // A call that nobody observes pays for one test.
    let call = format!("if observe::is_on() {{ observe_{name}({own}) }} else {{ {call} }}");
    let (attribute, twins) =
        (exported.attribute(), if exported.role == Role::Library { &["", "P"][..] } else { &[""] });
    for twin in twins {
        writeln!(source, "{attribute} extern {abi:?} fn {twin}{name}({declared}) -> {result} {{ {call} }}")?;
    }
    Ok(())
}

/// The expression for the length of the data that a call moves. A receive has none, since it only names room.
fn bytes(entry: &Entry) -> String {
    let (name, parameters) = (entry.name.to_lowercase(), &entry.parameters);
    let is = |index: usize, kinds: &[&str]| parameters.get(index).is_some_and(|it| kinds.contains(&&*c::head(&it.1)));
    let blocks = (1..parameters.len()).filter(|&count| is(count, &["i32", "i64"]) && is(count + 1, &["Datatype"]));
    let mut lengths: Vec<_> = blocks
        .filter_map(|count| {
            let buffer = (0..count).rev().find(|&index| is(index, &["Input", "Buffer"]))?;
            let [buffer, count, datatype] = [buffer, count, count + 1].map(|index| &parameters[index].0);
            Some(format!("observe::bytes({buffer}, {count}.into(), {datatype})"))
        })
        .take(2)
        .collect();
    // The arguments that count on every rank come first. The others stand in for `MPI_IN_PLACE`.
    if name.contains("scatter") {
        lengths.reverse();
    }
    let moves_nothing =
        name.contains("recv") && !name.contains("send") || name.contains("pack") || name.contains("_local");
    match &lengths[..] {
        [first, second] if !moves_nothing => format!("{first}.or_else(|| {second})"),
        [only] if !moves_nothing => only.clone(),
        _ => "None".into(),
    }
}

/// The expression for the object whose error handler is called for a failure.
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
