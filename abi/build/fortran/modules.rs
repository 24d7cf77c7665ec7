//! Writes `mpif.h`, and the source of the modules `mpi` and `mpi_f08`.
//!
//! The modules hold no code, so a program needs only their `.mod` files. Every integer and logical has its kind spelled out:
//! a program whose default kinds are larger then fails to compile, instead of passing the wrong bytes.

use super::{
    Abi, Binding, HANDLES, constants,
    procedure::{Intent, Kind, Outcome, Parameter, Procedure},
    symbols,
};
use crate::c;

pub const TYPES_MODULE: &str = "partita_mpi_types";

/// Each constant that is an integer in all bindings, with its kind and its value.
fn integers() -> Vec<(String, u8, i64)> {
    let kinds = [("INTEGER", 4), ("ADDRESS", 8), ("OFFSET", 8), ("COUNT", 8)];
    let mut integers: Vec<_> = kinds.map(|(name, bytes)| (format!("MPI_{name}_KIND"), 4, bytes)).into();
    for constants::Constant { name, kind, value } in constants::read(Abi::Standard) {
        integers.push(match (&*name, &*kind) {
            ("MPI_F_STATUS_SIZE", _) => ("MPI_STATUS_SIZE".into(), 4, value),
            // Indices start at 1.
            ("MPI_F_SOURCE" | "MPI_F_TAG" | "MPI_F_ERROR", _) => (name.replace("_F_", "_"), 4, value + 1),
            // C's limits count the terminator, but for that of a value.
            _ if name.starts_with("MPI_MAX_") && name != "MPI_MAX_INFO_VAL" => (name, 4, value - 1),
            (_, "i32") => (name, 4, value),
            (_, "Offset") => (name, 8, value),
            _ => continue,
        });
    }
    // MPI 3.0 removed these with the calls that made them. Here those calls make the datatypes of their successors.
    for old in ["HVECTOR", "HINDEXED", "STRUCT"].map(|combiner| format!("MPI_COMBINER_{combiner}")) {
        let value = integers.iter().find(|(name, ..)| *name == old).expect("the successor is standard").2;
        integers.push((old + "_INTEGER", 4, value));
    }
    integers
}

fn handles() -> impl Iterator<Item = constants::Constant> {
    constants::read(Abi::Standard).into_iter().filter(|constant| HANDLES.contains(&&*constant.kind))
}

/// The statements that declare the variables with a special address. `glue/sentinels.h` defines their blocks.
fn sentinels(binding: Binding) -> Vec<String> {
    let (status, one, many) = match binding {
        Binding::F90 => ("integer(4)", "(MPI_STATUS_SIZE)", "(MPI_STATUS_SIZE, 1)"),
        Binding::F08 => ("type(MPI_Status)", "", "(1)"),
    };
    let variables = [
        ("integer(4)", "BOTTOM", ""),
        ("integer(4)", "IN_PLACE", ""),
        ("integer(4)", "BUFFER_AUTOMATIC", ""),
        ("integer(4)", "ERRCODES_IGNORE", "(1)"),
        ("integer(4)", "UNWEIGHTED", "(1)"),
        ("integer(4)", "WEIGHTS_EMPTY", "(1)"),
        ("character", "ARGV_NULL", "(1)"),
        ("character", "ARGVS_NULL", "(1, 1)"),
        (status, "STATUS_IGNORE", one),
        (status, "STATUSES_IGNORE", many),
    ];
    let declare = |(kind, name, shape): (&str, &str, &str)| {
        [format!("{kind} MPI_{name}{shape}"), format!("common /partita_{}/ MPI_{name}", name.to_lowercase())]
    };
    variables.into_iter().flat_map(declare).collect()
}

/// The statements that `mpif.h` and `mpi` share.
fn f90_statements() -> Vec<String> {
    let mut lines: Vec<_> = handles().flat_map(|it| parameter("integer(4)", &it.name, it.value)).collect();
    lines.extend(features(false));
    lines.extend(sentinels(Binding::F90));
    lines.extend(symbols::callbacks().iter().map(|(name, _)| format!("external {}", name.to_uppercase())));
    lines
}

fn features(are_supported: bool) -> impl Iterator<Item = String> {
    let names = ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"];
    names.into_iter().flat_map(move |name| parameter("logical(4)", name, format!(".{are_supported}.")))
}

fn parameter(kind: &str, name: &str, value: impl std::fmt::Display) -> [String; 2] {
    [format!("{kind} {name}"), format!("parameter ({name} = {value})")]
}

fn integer_statements() -> Vec<String> {
    integers()
        .into_iter()
        .flat_map(|(name, kind, value)| parameter(&format!("integer({kind})"), &name, value))
        .collect()
}

fn indented(lines: impl IntoIterator<Item = String>, blanks: usize) -> String {
    lines.into_iter().map(|line| format!("{:blanks$}{line}\n", "")).collect()
}

/// It is valid in fixed form and in free form.
pub fn include_file() -> String {
    let mut lines = [integer_statements(), f90_statements()].concat();
    for (kind, name) in [("real", "WTIME"), ("real", "WTICK"), ("integer", "AINT_ADD"), ("integer", "AINT_DIFF")] {
        lines.extend([format!("{kind}(8) MPI_{name}, PMPI_{name}"), format!("external MPI_{name}, PMPI_{name}")]);
    }
    assert!(lines.iter().all(|line| line.len() <= 66), "a line in fixed form ends at column 72");
    "! Partita's mpif.h. Generated from src/mpi.\n".to_owned() + &indented(lines, 6)
}

pub fn source(procedures: &[Procedure]) -> String {
    let interfaces = |binding| -> String {
        let generics = procedures.iter().filter(|it| it.is_in(binding) && !has_generic(it, procedures));
        generics.flat_map(|it| ["", "P"].map(|twin| interface(it, procedures, binding, twin))).collect()
    };
    let f08_handles =
        handles().map(|it| format!("type(MPI_{0}), parameter :: {1} = MPI_{0}({2})", it.kind, it.name, it.value));
    let f08_statements = f08_handles.chain(features(true)).chain(sentinels(Binding::F08));
    (include_str!("../../fortran/mpi.F90.in").replace("@CONSTANTS@\n", &indented(integer_statements(), 2)))
        .replace("@HANDLE_TYPES@\n", &HANDLES.map(handle_type).concat())
        .replace("@F90@\n", &(indented(f90_statements(), 2) + &interfaces(Binding::F90)))
        .replace("@F08@\n", &(indented(f08_statements, 2) + &interfaces(Binding::F08)))
}

fn handle_type(kind: &str) -> String {
    let mut text = format!("  type, bind(C) :: MPI_{kind}\n    integer(4) :: MPI_VAL\n  end type\n");
    for (operator, name) in [("==", "eq"), ("/=", "ne")] {
        text += &format!(
            "  private :: partita_{kind}_{name}
  interface operator({operator})
    elemental logical(4) function partita_{kind}_{name}(a, b)
      import
      type(MPI_{kind}), intent(in) :: a, b
    end function
  end interface\n"
        );
    }
    text
}

/// Whether this is a large form that goes by the name of the plain one. A procedure's type cannot tell two forms apart.
fn has_generic(procedure: &Procedure, all: &[Procedure]) -> bool {
    let takes_procedure = procedure.parameters.iter().any(|parameter| matches!(parameter.kind, Kind::Callback(_)));
    procedure.is_large() && !takes_procedure && all.iter().any(|plain| plain.stem() == procedure.call())
}

/// Whether the compiler can tell the two forms of a call apart. Addresses and large counts have the same kind.
fn are_distinct(plain: &Procedure, large: &Procedure) -> bool {
    let narrow = |it: &Procedure| Vec::from_iter(it.parameters.iter().map(|it| it.kind == Kind::Integer("MPI_Fint")));
    narrow(plain) != narrow(large)
}

fn interface(procedure: &Procedure, all: &[Procedure], binding: Binding, twin: &str) -> String {
    let name = format!("{twin}{}", procedure.name);
    if binding == Binding::F90 && !procedure.has(&Kind::Pointer) {
        return format!("  interface\n{}  end interface\n", body(procedure, &name, "", binding));
    }
    let bodies = if binding == Binding::F90 {
        let with_pointer =
            body(procedure, &format!("{name}_cptr"), "", binding).replace(ADDRESS_FOR_POINTER, "type(c_ptr)");
        body(procedure, &name, "", binding) + &with_pointer
    } else {
        let is_large_form = |other: &&Procedure| other.name.strip_suffix("_c") == Some(&procedure.name);
        let large = all.iter().find(is_large_form).filter(|it| has_generic(it, all) && are_distinct(procedure, it));
        let specific = |form: &Procedure| {
            let specific = format!("{twin}{}", form.specific());
            // The library's own procedure takes either descriptor, so only one that a profiler may replace needs the relay.
            let label = form.relay().map(|relay| if twin.is_empty() { relay } else { specific.to_lowercase() + "_" });
            body(form, &specific, &label.map(|label| format!(" BOUND(\"{label}\")")).unwrap_or_default(), binding)
        };
        [procedure].into_iter().chain(large).map(specific).collect()
    };
    format!("  interface {name}\n{bodies}  end interface\n")
}

/// The type of a [`Kind::Pointer`] in `mpi`. No other argument's type is spelled this way.
const ADDRESS_FOR_POINTER: &str = "integer(kind=MPI_ADDRESS_KIND)";

fn body(procedure: &Procedure, name: &str, suffix: &str, binding: Binding) -> String {
    let mut names: Vec<_> = procedure.parameters.iter().map(|parameter| &*parameter.name).collect();
    // The lengths of arrays come before the arrays.
    let mut parameters: Vec<_> = procedure.parameters.iter().collect();
    parameters.sort_by_key(|parameter| parameter.shape.is_some());
    let mut lines: Vec<_> = parameters.iter().flat_map(|it| declaration(procedure, it, binding)).collect();
    match procedure.outcome {
        Outcome::Value(result) => lines.push(format!("{} :: {name}", number(result))),
        Outcome::Nothing => {}
        Outcome::ErrorCode => {
            names.push("ierror");
            let attributes = if binding == Binding::F08 { ", optional, intent(out)" } else { "" };
            lines.push(format!("integer(4){attributes} :: ierror"));
        }
    }
    let unit = if matches!(procedure.outcome, Outcome::Value(_)) { "function" } else { "subroutine" };
    let names: Vec<_> = names.chunks(3).map(|line| line.join(", ")).collect();
    let suffix = if suffix.is_empty() { String::new() } else { format!(" &\n        ){suffix}") };
    let end = if suffix.is_empty() { ")" } else { &suffix };
    let (names, lines) = (names.join(", &\n        "), indented(lines, 6));
    format!("    {unit} {name}({names}{end}\n      import\n{lines}    end {unit}\n")
}

fn number(c_type: &str) -> &'static str {
    match c_type {
        "MPI_Fint" => "integer(4)",
        "MPI_Aint" => "integer(MPI_ADDRESS_KIND)",
        "MPI_Count" => "integer(MPI_COUNT_KIND)",
        "MPI_Offset" => "integer(MPI_OFFSET_KIND)",
        "double" => "real(8)",
        _ => "integer(8)",
    }
}

/// A buffer that the library keeps is a `target`. Otherwise gfortran would assume that no later call can change it.
fn declaration(procedure: &Procedure, parameter: &Parameter, binding: Binding) -> Vec<String> {
    let Parameter { name, kind, intent, shape } = parameter;
    let is_f08 = binding == Binding::F08;
    let mut shape = shape.map(String::from);
    let mut declared = match kind {
        Kind::Choice | Kind::Detached if !is_f08 => {
            let target = if procedure.is_asynchronous() { ", target" } else { "" };
            let directives = [format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}"), format!("!DIR$ IGNORE_TKR {name}")];
            return directives.into_iter().chain([format!("type(*){target} :: {name}(*)")]).collect();
        }
        Kind::Callback(_) if !is_f08 => return vec![format!("external :: {name}")],
        Kind::Callback(kind) => return vec![format!("procedure({}) :: {name}", c::type_name(kind))],
        Kind::Choice => {
            shape = Some("..".into());
            "type(*)".into()
        }
        Kind::Status if !is_f08 => {
            shape = Some(if shape.is_some() { "MPI_STATUS_SIZE, *" } else { "MPI_STATUS_SIZE" }.into());
            "integer(4)".into()
        }
        Kind::Status | Kind::StatusType => "type(MPI_Status)".into(),
        Kind::Handle(kind) if is_f08 => format!("type(MPI_{kind})"),
        Kind::Handle(_) => "integer(4)".into(),
        Kind::Integer(c_type) => number(c_type).into(),
        Kind::Logical => "logical(4)".into(),
        Kind::Text => "character(len=*)".into(),
        Kind::Pointer if !is_f08 => ADDRESS_FOR_POINTER.into(),
        Kind::Pointer | Kind::Detached => String::from("type(c_ptr)"),
    };
    if is_f08 {
        // An argument that may be a constant such as MPI_STATUS_IGNORE has no intent that allows writing.
        let may_be_constant = *kind == Kind::Choice
            || *kind == Kind::Status && *intent == Intent::Out
            || name.ends_with("weights")
            || name.ends_with("errcodes");
        declared += match intent {
            Intent::In => ", intent(in)",
            _ if may_be_constant => "",
            Intent::Out => ", intent(out)",
            Intent::InOut => ", intent(inout)",
        };
        let is_new_comm = name == "newcomm" && procedure.makes_request();
        if procedure.is_asynchronous() && shape.is_some() || is_new_comm {
            declared += if *kind == Kind::Choice { ", asynchronous, target" } else { ", asynchronous" };
        }
    } else if !matches!(shape.as_deref(), None | Some("MPI_STATUS_SIZE" | "MPI_STATUS_SIZE, *" | "count, *")) {
        shape = Some(if name == "ranges" { "3, *" } else { "*" }.into());
    }
    vec![format!("{declared} :: {name}{}", shape.map(|shape| format!("({shape})")).unwrap_or_default())]
}
