//! Spells Rust declarations in C.

use quote::ToTokens;
use syn::{GenericArgument, Item, PathArguments, Type, parse_quote};

use crate::{
    entry::{Area, Entry, read_callbacks},
    parse, summary,
};

/// The name of a type, without its argument.
pub fn head(kind: &Type) -> String {
    match kind {
        Type::Path(path) => path.path.segments[0].ident.to_string(),
        _ => String::new(),
    }
}

/// The argument of a generic type.
pub fn inner(kind: &Type) -> Option<&Type> {
    let Type::Path(path) = kind else { return None };
    let PathArguments::AngleBracketed(arguments) = &path.path.segments[0].arguments else { return None };
    match arguments.args.first()? {
        GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}

pub fn is_generic(kind: &Type) -> bool {
    matches!(head(kind).as_str(), "N" | "D" | "W")
}

/// Fills in the type parameters.
///
/// | | plain | `_c` |
/// |---|---|---|
/// | `N`, a count | `int` | `MPI_Count` |
/// | `D`, a displacement | `int` | `MPI_Aint` |
/// | `W`, a width in bytes | `MPI_Aint` | `MPI_Count` |
pub fn widen(kind: &Type, large: bool) -> Type {
    match (head(kind).as_str(), large, inner(kind)) {
        ("N" | "D", false, _) => parse_quote!(i32),
        ("N" | "W", true, _) => parse_quote!(i64),
        ("D", true, _) | ("W", false, _) => parse_quote!(isize),
        (outer, _, Some(inner)) => {
            let (outer, inner) = (quote::format_ident!("{outer}"), widen(inner, large));
            parse_quote!(#outer<#inner>)
        }
        _ => kind.clone(),
    }
}

/// `CommCopyAttrFunction` is `MPI_Comm_copy_attr_function`.
pub fn type_name(name: &str) -> String {
    let rest = name[1..].chars().map(|c| if c.is_uppercase() { format!("_{}", c.to_lowercase()) } else { c.into() });
    format!("MPI_{}{}", &name[..1], rest.collect::<String>())
}

/// Declares `name`, which may be empty.
pub fn declare(kind: &Type, name: &str) -> String {
    if let Type::Array(array) = kind {
        return format!("{}[{}]", declare(&array.elem, &format!("({name})")), array.len.to_token_stream());
    }
    let plain = |kind: &str| format!("{kind} {name}");
    let pointer = |kind: &str| format!("{kind} *{name}");
    match (head(kind).as_str(), inner(kind)) {
        ("In", Some(inner)) => format!("const {}", declare(inner, &format!("*{name}"))),
        ("Out" | "InOut" | "Callback", Some(inner)) => declare(inner, &format!("*{name}")),
        ("i32", _) => plain("int"),
        ("i64", _) => plain("MPI_Count"),
        ("isize", _) => plain("MPI_Aint"),
        ("u64", _) => plain("uint64_t"),
        ("f64", _) => plain("double"),
        ("Input", _) => pointer("const void"),
        ("Buffer" | "Opaque" | "OpaqueOut", _) => pointer("void"),
        ("Text", _) => pointer("const char"),
        ("TextOut", _) => pointer("char"),
        (other, _) => plain(&type_name(other)),
    }
}

fn function(result: &str, mut parameters: Vec<String>, variadic: bool) -> String {
    parameters.extend(variadic.then(|| "...".to_owned()));
    format!("{result}({});\n", if parameters.is_empty() { "void".to_owned() } else { parameters.join(", ") })
}

pub fn prototype(entry: &Entry, name: &str) -> String {
    let result = declare(entry.result.as_ref().unwrap_or(&parse_quote!(i32)), name);
    let parameters = entry.parameters.iter().map(|(name, kind)| declare(kind, name)).collect();
    // Stable Rust cannot define a variadic function. The callee may ignore the extra arguments.
    function(&result, parameters, entry.name == "MPI_Pcontrol")
}

fn prototypes(area: &Area) -> String {
    let mut text = format!("\n/* {} */\n", area.title);
    for entry in &area.entries {
        if let Some(summary) = entry.summary.as_ref().filter(|_| area.is_extension()) {
            text += &format!("\n/* {summary} */\n");
        }
        for name in [entry.name.clone(), format!("P{}", entry.name)] {
            text += &prototype(entry, &name);
        }
    }
    text
}

fn callbacks() -> String {
    let mut text = String::new();
    for callback in read_callbacks() {
        let result = if callback.returns_code { "int" } else { "void" };
        let parameters = callback.parameters.iter().map(|kind| declare(kind, "")).collect();
        text +=
            &function(&format!("typedef {result} {}", type_name(&callback.name)), parameters, callback.is_variadic());
    }
    text
}

/// A constant is a number, another constant, or a number wrapped in a handle or a pointer.
fn constants() -> String {
    let mut text = String::new();
    for item in
        ["declarations/constants.rs", "declarations/predefined.rs"].into_iter().flat_map(|file| parse(file).items)
    {
        let Item::Const(item) = item else { continue };
        if let Some(title) = summary(&item.attrs) {
            text += &format!("\n/* {title} */\n");
        }
        let number = |value: &syn::Expr| value.to_token_stream().to_string().replace(' ', "");
        let cast = |value| format!("(({}){})", declare(&item.ty, "").trim_end(), number(value));
        let value = match &*item.expr {
            syn::Expr::Call(call) => cast(&call.args[0]),
            value @ syn::Expr::Unary(_) if head(&item.ty) == "i32" => format!("({})", number(value)),
            value @ syn::Expr::Unary(_) => cast(value),
            value => number(value),
        };
        text += &format!("#define {} {value}\n", item.ident);
    }
    text
}

fn header(prototypes: &str) -> String {
    (include_str!("mpi.h.in").replace("@CONSTANTS@\n", &constants()))
        .replace("@CALLBACKS@\n", &callbacks())
        .replace("@PROTOTYPES@\n", prototypes)
}

pub fn standard_header(areas: &[Area]) -> String {
    let variables = "
/* Not part of the ABI: what Fortran passes for a status that it ignores. They are null in a program without Fortran. */
extern MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;
extern MPI_F08_status *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;
";
    let prototypes: String = areas.iter().filter(|area| !area.is_extension()).map(prototypes).collect();
    header(&(variables.to_owned() + &prototypes))
}

/// `mpi.h` without its functions, for a library that gives their names other signatures.
pub fn header_of_types() -> String {
    header("")
}

pub fn extension_header(areas: &[Area]) -> String {
    let prototypes: String = areas.iter().filter(|area| area.is_extension()).map(prototypes).collect();
    include_str!("mpi_ext.h.in").replace("@PROTOTYPES@\n", &prototypes)
}
