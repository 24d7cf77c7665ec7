//! Reads the declarations, and expands each into its entry points.

use syn::{Item, Signature, parse_quote};

use crate::{c, parse, summary};

/// These calls can be so short that a jump to a shared body would show, so each of their symbols gets its own copy.
const SHORTEST: [&str; 5] = ["pready", "parrived", "put", "get", "win_flush"];

/// One module of `src/mpi/calls/`.
pub struct Area {
    pub module: String,
    pub title: String,
    pub entries: Vec<Entry>,
}

impl Area {
    pub fn is_extension(&self) -> bool {
        self.module == "extensions"
    }
}

/// One C function, and its profiling twin.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub summary: Option<String>,
    pub parameters: Vec<(String, syn::Type)>,
    /// `None` for an error code that goes through an error handler.
    pub result: Option<syn::Type>,
    pub body: Body,
    pub is_inlined: bool,
}

#[derive(Clone)]
pub enum Body {
    /// Calls `function` with `arguments`.
    Call { function: String, arguments: Vec<String> },
    /// Widens its counts and calls this `_c` form, so that the body is compiled only once.
    Widen(String),
}

/// The type of a function that the program supplies.
pub struct Callback {
    pub name: String,
    pub parameters: Vec<syn::Type>,
    pub returns_code: bool,
}

impl Callback {
    pub fn is_variadic(&self) -> bool {
        self.name.ends_with("ErrhandlerFunction")
    }
}

pub fn read_callbacks() -> impl Iterator<Item = Callback> {
    parse("declarations/callbacks.rs").items.into_iter().filter_map(|item| {
        let Item::Type(item) = item else { return None };
        let syn::Type::BareFn(adapter) = *item.ty else { return None };
        Some(Callback {
            name: item.ident.to_string(),
            // An adapter's first parameter is the function's address.
            parameters: adapter.inputs.into_iter().skip(1).map(|input| input.ty).collect(),
            returns_code: !matches!(adapter.output, syn::ReturnType::Default),
        })
    })
}

pub fn read_areas() -> Vec<Area> {
    let modules = parse("declarations/calls/mod.rs").items.into_iter().filter_map(|item| match item {
        Item::Mod(module) => Some(module.ident.to_string()),
        _ => None,
    });
    modules.map(read_area).collect()
}

fn read_area(module: String) -> Area {
    let file = parse(format!("declarations/calls/{module}.rs"));
    let title = summary(&file.attrs).expect("a module of calls opens with its title");
    let mut area = Area { module, title: title.trim_end_matches('.').to_owned(), entries: Vec::new() };
    for item in file.items {
        if let Item::Fn(item) = item
            && matches!(item.vis, syn::Visibility::Public(_))
        {
            expand(&mut area, &item.sig, summary(&item.attrs));
        }
    }
    area
}

fn expand(area: &mut Area, signature: &Signature, summary: Option<String>) {
    let function = signature.ident.to_string();
    let mut parameters: Vec<_> = signature.inputs.iter().map(parameter).collect();
    let result = match &signature.output {
        syn::ReturnType::Type(_, result) if c::head(result) != "Result" => Some((**result).clone()),
        _ => None,
    };
    let info = ("info".to_owned(), parse_quote!(Info));
    let request: (String, syn::Type) = ("request".to_owned(), parse_quote!(Out<Request>));
    let family = parameters.last().map(|(_, last)| c::head(last)).filter(|last| last.ends_with("Form"));
    let form = |name: String, extra: &[&(String, syn::Type)], variant| {
        (name, extra.iter().copied().cloned().collect::<Vec<_>>(), variant)
    };
    let blocking = form(function.clone(), &[], "Blocking");
    let nonblocking = form(format!("i{function}"), &[&request], "Nonblocking(request)");
    let forms = match family.as_deref() {
        None => vec![blocking],
        Some("Form") => vec![
            blocking,
            nonblocking,
            form(format!("{function}_init"), &[&info, &request], "Persistent(info, request)"),
        ],
        Some("SendForm") => {
            vec![blocking, nonblocking, form(format!("{function}_init"), &[&request], "Persistent(request)")]
        }
        Some("AccessForm") => {
            vec![form(function.clone(), &[], "Plain"), form(format!("r{function}"), &[&request], "Requested(request)")]
        }
        Some(other) => panic!("{other} is not a known family of calls"),
    };
    parameters.pop_if(|_| family.is_some());

    let prefix = if area.is_extension() { "MPIX" } else { "MPI" };
    let widths: &[bool] = if signature.generics.params.is_empty() { &[false] } else { &[false, true] };
    // A datatype records which form made it, so its constructors cannot forward to the `_c` form.
    let can_widen = widths.len() > 1
        && area.module != "datatypes"
        && !SHORTEST.contains(&function.as_str())
        && parameters.iter().filter_map(|(_, kind)| c::inner(kind)).all(|inner| !c::is_generic(inner));
    for (name, extra, form) in forms {
        let mut arguments: Vec<_> = parameters.iter().map(|(name, _)| name.clone()).collect();
        arguments.extend(family.as_ref().map(|family| format!("{family}::{form}")));
        let body = Body::Call { function: format!("calls::{}::{function}", area.module), arguments };
        let plain = format!("{prefix}_{}{}", name[..1].to_uppercase(), &name[1..]);
        for &large in widths {
            area.entries.push(Entry {
                name: format!("{plain}{}", if large { "_c" } else { "" }),
                summary: summary.clone(),
                parameters: (parameters.iter().chain(&extra))
                    .map(|(name, kind)| (name.clone(), c::widen(kind, large)))
                    .collect(),
                result: result.clone(),
                is_inlined: SHORTEST.contains(&name.as_str()),
                body: if can_widen && !large { Body::Widen(format!("{plain}_c")) } else { body.clone() },
            });
        }
    }
}

pub fn parameter(input: &syn::FnArg) -> (String, syn::Type) {
    if let syn::FnArg::Typed(input) = input
        && let syn::Pat::Ident(name) = &*input.pat
    {
        return (name.ident.to_string().trim_start_matches('_').to_owned(), (*input.ty).clone());
    }
    panic!("every parameter of an entry point has a plain name");
}
