//! The calls as Fortran sees them.
//!
//! A signature in `src/mpi/calls` does not say which integers are logicals or arrays, nor how the standard names each
//! argument, which matters for keywords. The rules here add that. `tests/fortran/standard.py` compares the result with the
//! MPI Forum's list of calls.

use super::{Binding, HANDLES};
use crate::{
    c,
    entry::{Area, Entry},
};

#[derive(Clone, PartialEq)]
pub enum Kind {
    /// With the name of its type in C.
    Integer(&'static str),
    Logical,
    Handle(String),
    Status,
    /// `TYPE(MPI_Status)` in both modules.
    StatusType,
    Text,
    /// A buffer of any type.
    Choice,
    /// An address that the call gives: `TYPE(C_PTR)`, or an integer outside `mpi_f08`.
    Pointer,
    /// A buffer that is handed back. Only `mpi_f08` gets its address.
    Detached,
    /// With the name of its type in `src/mpi/callbacks.rs`.
    Callback(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    In,
    Out,
    InOut,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub intent: Intent,
    /// The dimensions of an array.
    pub shape: Option<&'static str>,
}

pub struct Procedure {
    /// As in C: `MPI_Send_c`.
    pub name: String,
    /// The module of `src/mpi/calls`.
    pub area: String,
    /// Without `ierror`.
    pub parameters: Vec<Parameter>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    ErrorCode,
    Nothing,
    /// It is a function, with a result of this C type.
    Value(&'static str),
}

const LOGICALS: [&str; 10] = [
    "flag",
    "periods",
    "reorder",
    "remain_dims",
    "weighted",
    "high",
    "commute",
    "is_set",
    "logical_true",
    "logical_false",
];

/// The arrays that the standard calls `array_of_` this.
const ARRAYS_OF: [&str; 19] = [
    "addresses",
    "blocklengths",
    "commands",
    "dargs",
    "datatypes",
    "displacements",
    "distribs",
    "errcodes",
    "gsizes",
    "indices",
    "integers",
    "large_counts",
    "psizes",
    "requests",
    "sizes",
    "starts",
    "statuses",
    "subsizes",
    "types",
];

/// The other arrays that a call writes. Integers that it reads through a pointer are always an array.
const WRITTEN_ARRAYS: [&str; 10] = [
    "coords",
    "destinations",
    "destweights",
    "dims",
    "edges",
    "neighbors",
    "periods",
    "ranks2",
    "sources",
    "sourceweights",
];

/// The calls of MPI 1 whose attributes are default integers. `mpi_f08` lacks them.
const NARROW_ATTRIBUTES: [&str; 5] = ["keyval_create", "keyval_free", "attr_put", "attr_get", "attr_delete"];

pub fn all(areas: &[Area]) -> Vec<Procedure> {
    let areas = areas.iter().filter(|area| !["integers", "conversions", "tools"].contains(&&*area.module));
    let mut all: Vec<_> = areas.flat_map(|area| area.entries.iter().map(|entry| translate(area, entry))).collect();

    let parameter = |name: &str, kind, intent, shape| Parameter { name: name.into(), kind, intent, shape };
    let array = |intent| parameter("f_status", Kind::Integer("MPI_Fint"), intent, Some("MPI_STATUS_SIZE"));
    let record = |intent| parameter("f08_status", Kind::StatusType, intent, None);
    let only_in_fortran = [
        ("MPI_F_sync_reg", vec![parameter("buf", Kind::Choice, Intent::InOut, None)], Outcome::Nothing),
        ("MPI_Status_f2f08", vec![array(Intent::In), record(Intent::Out)], Outcome::ErrorCode),
        ("MPI_Status_f082f", vec![record(Intent::In), array(Intent::Out)], Outcome::ErrorCode),
    ];
    all.extend(only_in_fortran.map(|(name, parameters, outcome)| Procedure {
        name: name.into(),
        area: "fortran".into(),
        parameters,
        outcome,
    }));
    all
}

fn number(rust: &str) -> Option<&'static str> {
    Some(match rust {
        "i32" => "MPI_Fint",
        "isize" => "MPI_Aint",
        "i64" => "MPI_Count",
        "u64" => "uint64_t",
        "f64" => "double",
        "Offset" => "MPI_Offset",
        _ => return None,
    })
}

fn translate(area: &Area, entry: &Entry) -> Procedure {
    let outcome = match &entry.result {
        _ if entry.name == "MPI_Pcontrol" => Outcome::Nothing,
        Some(result) => Outcome::Value(number(&c::head(result)).expect("a function gives a number")),
        None => Outcome::ErrorCode,
    };
    let mut procedure =
        Procedure { name: entry.name.clone(), area: area.module.clone(), parameters: Vec::new(), outcome };
    // Fortran does not pass its command line.
    let skipped = if entry.parameters.first().is_some_and(|(name, _)| name == "argc") { 2 } else { 0 };
    let call = procedure.call();
    procedure.parameters =
        entry.parameters[skipped..].iter().map(|(name, kind)| parameter(&call, name, kind)).collect();
    procedure
}

fn parameter(call: &str, name: &str, rust: &syn::Type) -> Parameter {
    let outer = c::head(rust);
    let is_pointer = ["In", "Out", "InOut"].contains(&&*outer);
    let inner = c::inner(rust).map_or_else(|| outer.clone(), c::head);
    let kind = match &*inner {
        _ if outer == "Callback" => Kind::Callback(inner),
        _ if LOGICALS.contains(&name) => Kind::Logical,
        _ if ["argv", "commands"].contains(&name) => Kind::Text,
        _ if name == "ranges" => Kind::Integer("MPI_Fint"),
        _ if name == "buffer_addr" => Kind::Detached,
        _ if ["baseptr", "flags"].contains(&name) => Kind::Pointer,
        "Opaque" | "OpaqueOut" if NARROW_ATTRIBUTES.contains(&call) => Kind::Integer("MPI_Fint"),
        _ if name == "extra_state" => Kind::Integer("MPI_Aint"),
        "Opaque" | "OpaqueOut" => Kind::Integer("MPI_Aint"),
        "Input" | "Buffer" => Kind::Choice,
        "Text" | "TextOut" => Kind::Text,
        "Status" => Kind::Status,
        handle if HANDLES.contains(&handle) => Kind::Handle(inner),
        other => Kind::Integer(number(other).unwrap_or_else(|| panic!("{call}: Fortran has no type for {name}"))),
    };
    let intent = match (&*outer, call, name) {
        // C's pointers to these lack only the `const`.
        (_, _, "argv" | "commands" | "ranges" | "extra_state") => Intent::In,
        (_, "cancel" | "free_mem" | "abi_set_fortran_booleans", _) => Intent::In,
        // Later calls may write these through their addresses.
        (_, "get_address" | "win_detach", "location" | "base") => Intent::InOut,
        (_, "abi_get_fortran_booleans", "logical_true" | "logical_false") => Intent::Out,
        ("Out" | "OpaqueOut" | "TextOut", ..) => Intent::Out,
        ("InOut" | "Buffer", ..) => Intent::InOut,
        _ => Intent::In,
    };
    let is_array = ARRAYS_OF.contains(&name)
        || is_pointer && (WRITTEN_ARRAYS.contains(&name) || name == "argv" || (call, name) == ("graph_get", "index"))
        || outer == "In" && kind != Kind::Status;
    // The glue needs the length of an array of handles. Those of `sendtypes` and `recvtypes` follow from the communicator.
    let shape = is_array.then_some(match name {
        "requests" if call.ends_with("some") => "incount",
        "requests" | "types" => "count",
        "datatypes" => "max_datatypes",
        "argv" if call.ends_with("multiple") => "count, *",
        _ => "*",
    });
    let shape = if name == "ranges" { Some("3, n") } else { shape };
    Parameter { name: keyword(call, name, is_array), kind, intent, shape }
}

/// The standard's name for an argument.
fn keyword(call: &str, name: &str, is_array: bool) -> String {
    let object = call.split('_').next().unwrap_or_default();
    let has_attributes = ["comm", "type", "win"].contains(&object);
    match name {
        _ if ARRAYS_OF.contains(&name) => format!("array_of_{name}"),
        _ if is_array && ["comm_spawn_multiple", "pready_list"].contains(&call) => format!("array_of_{name}"),
        "value" if call.contains("attr") => "attribute_val".into(),
        "function" => format!("{object}_errhandler_fn"),
        "copy_fn" | "delete_fn" if has_attributes => format!("{object}_{}", name.replace("_fn", "_attr_fn")),
        "keyval" | "name" if has_attributes => format!("{object}_{name}"),
        "file" if !call.ends_with("et_errhandler") => "fh".into(),
        "error" => "err".into(),
        "assertion" => "assert".into(),
        _ => name.into(),
    }
}

impl Procedure {
    /// The name in lower case, without the prefix: `send_c`.
    pub fn stem(&self) -> String {
        self.name.split_once('_').expect("a name has a prefix").1.to_lowercase()
    }

    /// The same for both widths: `send`.
    pub fn call(&self) -> String {
        let stem = self.stem();
        stem.strip_suffix("_c").unwrap_or(&stem).into()
    }

    pub fn is_large(&self) -> bool {
        self.name.ends_with("_c")
    }

    pub fn is_in(&self, binding: Binding) -> bool {
        match binding {
            Binding::F90 => !self.is_large(),
            Binding::F08 => !NARROW_ATTRIBUTES.contains(&&*self.call()),
        }
    }

    pub fn has(&self, kind: &Kind) -> bool {
        self.parameters.iter().any(|parameter| parameter.kind == *kind)
    }

    pub fn takes(&self, name: &str) -> bool {
        self.parameters.iter().any(|parameter| parameter.name == name)
    }

    pub fn makes_request(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.name == "request" && parameter.intent == Intent::Out)
    }

    /// Whether the library keeps the address of a buffer after the call, or the program learns that address.
    pub fn is_asynchronous(&self) -> bool {
        let call = self.call();
        let words = ["_begin", "_end", "attach", "win_detach", "win_create", "get_address", "free_mem", "put_notify"];
        self.has(&Kind::Choice)
            && (self.makes_request()
                || ["one_sided", "fortran"].contains(&&*self.area)
                || words.iter().any(|word| call.contains(word)))
    }

    /// The name of the specific procedure in `mpi_f08`.
    pub fn specific(&self) -> String {
        format!("{}_f08{}", self.name, if self.has(&Kind::Choice) { "ts" } else { "" })
    }

    /// The C name by which gfortran calls it, if it must get array sections without a copy. See `as_gnu` in the glue.
    pub fn relay(&self) -> Option<String> {
        self.is_asynchronous().then(|| format!("partita_{}", self.specific().to_lowercase()))
    }
}
