//! Writes the C functions that Fortran calls.
//!
//! `f_send` takes the address of each argument, and then the length of each string. `s_send` takes descriptors for the
//! buffers, deals with array sections, and calls `f_send`.

use super::{
    Abi, Binding, HANDLES, constants,
    procedure::{Intent, Kind, Outcome, Parameter, Procedure},
};
use crate::{
    c,
    entry::{Area, read_callbacks},
};

/// `abi/fortran/glue/` defines the `f_` function of these.
const BY_HAND: [&str; 21] = [
    "abi_get_fortran_booleans",
    "abi_get_fortran_info",
    "attr_get",
    "attr_put",
    "comm_get_attr",
    "comm_set_attr",
    "comm_spawn",
    "comm_spawn_multiple",
    "grequest_start",
    "info_create_env",
    "info_get",
    "info_get_string",
    "init",
    "init_thread",
    "pcontrol",
    "request_free",
    "session_get_nth_pset",
    "type_get_attr",
    "type_set_attr",
    "win_get_attr",
    "win_set_attr",
];

pub fn source(areas: &[Area], procedures: &[Procedure], abi: Abi) -> String {
    let include = |name: &str| format!("#include \"fortran/glue/{name}.h\"\n");
    let mut source = include("prelude") + &declarations(areas, abi);
    let parts = ["sentinels", "arguments", "callbacks", "attributes", "descriptors", "sections", "special"];
    source.extend(parts.map(include));
    for procedure in procedures.iter().filter(|procedure| abi.has(procedure)) {
        if procedure.area != "fortran" && !BY_HAND.contains(&&*procedure.stem()) {
            let mut bindings = vec![Binding::F90, Binding::F08];
            bindings.dedup_by_key(|binding| plain_name(procedure, abi, *binding));
            bindings.retain(|&binding| procedure.is_in(binding) || !differs(procedure, abi));
            source.extend(bindings.into_iter().map(|binding| plain(procedure, abi, binding)));
        }
        if abi.takes_descriptors(procedure) {
            source += &with_descriptors(procedure, abi);
        }
    }
    source + &include("removed")
}

impl Abi {
    pub(super) fn has(self, procedure: &Procedure) -> bool {
        // Open MPI 5 has no large counts in Fortran, and no other library has our extensions.
        !(self == Self::OpenMpi && procedure.is_large() || self != Self::Standard && procedure.area == "extensions")
    }

    /// Open MPI's `mpi_f08` passes plain addresses.
    fn takes_descriptors(self, procedure: &Procedure) -> bool {
        self != Self::OpenMpi && procedure.has(&Kind::Choice) && procedure.area != "fortran"
    }
}

/// The ABI's constants, types and functions.
fn declarations(areas: &[Area], abi: Abi) -> String {
    let mut text = String::from(match abi {
        Abi::Standard => "#define STANDARD_ABI\n",
        Abi::Mpich => "#define MPICH_ABI\n",
        Abi::OpenMpi => "#define OPENMPI_ABI\n",
    });
    text.extend(constants::read(abi).iter().map(|it| format!("#define {} ({})\n", it.name, it.value)));
    for kind in HANDLES {
        let call = format!("PMPI_{}", kind.replace("Datatype", "Type"));
        text += &if abi == Abi::Mpich && kind != "File" {
            format!("typedef int MPI_{kind};\n#define {kind}_in(it) (it)\n#define {kind}_out(it) (it)\n")
        } else {
            format!("typedef struct {kind} *MPI_{kind};\n#define {kind}_in {call}_f2c\n#define {kind}_out {call}_c2f\n")
                + &format!("MPI_{kind} {call}_f2c(MPI_Fint);\nMPI_Fint {call}_c2f(MPI_{kind});\n")
        };
    }
    text.extend(read_callbacks().map(|callback| format!("typedef void {};\n", c::type_name(&callback.name))));
    let areas = areas.iter().filter(|area| !["integers", "conversions", "tools"].contains(&&*area.module));
    text.extend(areas.flat_map(|area| &area.entries).map(|entry| c::prototype(entry, &format!("P{}", entry.name))));
    text
}

/// Whether MPICH's `mpif.h` and `mpi` take a default integer for the count of a partition, against the standard.
fn has_narrow_count(procedure: &Procedure, abi: Abi) -> bool {
    abi == Abi::Mpich && ["psend_init", "precv_init"].contains(&&*procedure.stem())
}

fn differs(procedure: &Procedure, abi: Abi) -> bool {
    procedure.has(&Kind::Detached) || has_narrow_count(procedure, abi)
}

fn plain_name(procedure: &Procedure, abi: Abi, binding: Binding) -> String {
    match &*procedure.stem() {
        "f_sync_reg" => "sync_reg".into(),
        "status_f2f08" | "status_f082f" => "copy_status".into(),
        stem if binding == Binding::F08 && differs(procedure, abi) => format!("f08_{stem}"),
        stem => format!("f_{stem}"),
    }
}

/// The function that a binding calls.
pub fn function(procedure: &Procedure, abi: Abi, binding: Binding) -> String {
    if binding == Binding::F08 && abi.takes_descriptors(procedure) {
        return format!("s_{}", procedure.stem());
    }
    plain_name(procedure, abi, binding)
}

/// The parameters of a function as pairs of type and name, with `ierror` and the lengths of strings.
pub fn signature(procedure: &Procedure) -> Vec<(&'static str, String)> {
    let target = |parameter: &Parameter| match parameter.kind {
        Kind::Integer("MPI_Aint") => "MPI_Aint *",
        Kind::Integer("MPI_Count" | "MPI_Offset") => "int64_t *",
        Kind::Integer("uint64_t") => "uint64_t *",
        Kind::Text => "char *",
        Kind::Choice | Kind::Pointer | Kind::Detached | Kind::Callback(_) => "void *",
        _ => "MPI_Fint *",
    };
    let mut list: Vec<_> = procedure.parameters.iter().map(|it| (target(it), it.name.clone())).collect();
    list.extend((procedure.outcome == Outcome::ErrorCode).then(|| ("MPI_Fint *", "ierror".into())));
    let texts = procedure.parameters.iter().filter(|parameter| parameter.kind == Kind::Text);
    list.extend(texts.map(|text| ("size_t ", format!("{}_length", text.name))));
    list
}

pub fn declared(signature: &[(&str, String)]) -> String {
    let list: Vec<_> = signature.iter().map(|(kind, name)| format!("{kind}{name}")).collect();
    if list.is_empty() { "void".into() } else { list.join(", ") }
}

/// How one argument crosses: statements before the call, the argument in C, and statements after the call.
struct Crossing {
    before: String,
    argument: String,
    after: String,
}

fn plain(procedure: &Procedure, abi: Abi, binding: Binding) -> String {
    let mut signature = signature(procedure);
    if binding == Binding::F90 && has_narrow_count(procedure, abi) {
        signature.iter_mut().filter(|(_, name)| name == "count").for_each(|(kind, _)| *kind = "MPI_Fint *");
    }
    let head = format!("{}({})", plain_name(procedure, abi, binding), declared(&signature));
    let crossings: Vec<_> = procedure.parameters.iter().map(|it| crossing(procedure, it, binding)).collect();
    let arguments: Vec<_> = crossings.iter().map(|crossing| &*crossing.argument).collect();
    let call = format!("P{}({})", procedure.name, arguments.join(", "));
    if let Outcome::Value(result) = procedure.outcome {
        return format!("static {result} {head} {{ return {call}; }}\n");
    }
    let (mut before, mut after): (String, String) = crossings.iter().map(|it| (&*it.before, &*it.after)).unzip();
    let (stem, requests) = (procedure.stem(), procedure.parameters.iter().find(|it| it.name.ends_with("requests")));
    let requests = requests.map_or("request, 1".into(), |it| format!("{}, *{}", it.name, it.shape.unwrap_or_default()));
    // The copies of array sections follow their requests.
    if stem.starts_with("start") {
        before += &format!("Staged *staged = take_staged({requests}); if (staged) restart(staged); ");
    } else if ["wait", "test", "request_get"].iter().any(|it| stem.starts_with(it)) && procedure.area == "requests" {
        before += &format!("Staged *staged = take_staged({requests}); ");
        after += &format!("if (staged) settle(staged, {}); ", stem.starts_with("request_get"));
    }
    format!("static void {head} {{\n    {before}\n    int code = {call};\n    {after}give(ierror, code);\n}}\n")
}

fn crossing(procedure: &Procedure, parameter: &Parameter, binding: Binding) -> Crossing {
    let Parameter { name, kind, intent, shape } = parameter;
    let around = |before, argument, after| Crossing { before, argument, after };
    let only = |argument| around(String::new(), argument, String::new());
    let own = format!("c_{name}");
    match (kind, intent, shape) {
        (Kind::Choice, ..) => only(format!("buffer_in({name})")),
        (Kind::Status, ..) => only(format!("status_in({name})")),
        (Kind::Callback(kind), ..) if kind.contains("Conversion") => {
            only(format!("closure(call_{kind}, conversion_in({name}))"))
        }
        (Kind::Callback(kind), ..) => only(format!("closure(call_{kind}, {name})")),
        (Kind::Detached, ..) => {
            let give = format!("if (!code) *(void **){name} = detached_out({own}); ");
            around(format!("void *{own}; "), format!("&{own}"), if binding == Binding::F08 { give } else { "".into() })
        }
        (Kind::Text, Intent::In, _) => {
            // Blanks at the start count in the name of an object and in the text of an error.
            let read = if procedure.area == "attributes" || name == "string" { "name_in" } else { "text_in" };
            around(format!("char *{own} = {read}({name}, {name}_length); "), own.clone(), format!("free({own}); "))
        }
        (Kind::Text, ..) => {
            let length = if procedure.takes("resultlen") { "*resultlen = " } else { "" };
            let give = format!("if (!code) {length}text_out({name}, {name}_length, {own}); ");
            around(format!("char {own}[TEXT_ROOM]; "), own, give)
        }
        (Kind::Handle(kind), _, Some(shape)) => {
            let (from, to) = match intent {
                Intent::In => (&**name, "NULL"),
                Intent::Out => ("NULL", &**name),
                Intent::InOut => (&**name, &**name),
            };
            let count = match (&**name, procedure.call().contains("neighbor")) {
                ("sendtypes", false) => "is_in_place(sendbuf) ? 0 : peers(*comm)".into(),
                ("recvtypes", false) => "peers(*comm)".into(),
                ("sendtypes" | "recvtypes", true) => format!("neighbors(*comm, {})", name == "sendtypes"),
                _ => format!("*{shape}"),
            };
            let argument = format!("{kind}_array_in(&{own}, {from}, {count})");
            around(format!("{kind}Array {own}; "), argument, format!("{kind}_array_out(&{own}, {to}); "))
        }
        (Kind::Handle(kind), Intent::In, _) if procedure.call() == "cancel" => {
            around(format!("MPI_{kind} {own} = {kind}_in(*{name}); "), format!("&{own}"), String::new())
        }
        (Kind::Handle(kind), Intent::In, _) => only(format!("{kind}_in(*{name})")),
        // No ABI has a handle of 0, but for MPICH's MPI_FILE_NULL, which no call gives.
        (Kind::Handle(kind), Intent::Out, _) => around(
            format!("MPI_{kind} {own} = 0; "),
            format!("&{own}"),
            format!("if ({own}) *{name} = {kind}_out({own}); "),
        ),
        (Kind::Handle(kind), Intent::InOut, _) => around(
            format!("MPI_{kind} {own} = {kind}_in(*{name}), old_{name} = {own}; "),
            format!("&{own}"),
            format!("if ({own} != old_{name}) *{name} = {kind}_out({own}); "),
        ),
        _ if name == "extra_state" => only("(void *)(MPI_Aint)*extra_state".into()),
        _ if name == "ranges" => only("(int (*)[3])ranges".into()),
        _ if name.ends_with("weights") => only(format!("weights_in({name})")),
        _ if name == "index" && procedure.area == "requests" => {
            around("*index = MPI_UNDEFINED; ".into(), name.clone(), "indices_out(index, 1); ".into())
        }
        _ if name == "array_of_indices" => {
            around("*outcount = 0; ".into(), name.clone(), format!("indices_out({name}, *outcount); "))
        }
        (_, Intent::In, None) if !name.starts_with("logical_") || name == "logical_size" => only(format!("*{name}")),
        _ => only(name.clone()),
    }
}

/// The arguments of `section_in` that follow the descriptor, and the names of the count and the datatype that it may replace.
fn section_rule(procedure: &Procedure, index: usize) -> Option<(String, Option<(&str, &str)>)> {
    let (call, area, rest) = (procedure.call(), &*procedure.area, &procedure.parameters[index + 1..]);
    if call.ends_with("_end") || ["get_address", "free_mem", "win_detach"].contains(&&*call) {
        return None;
    }
    if call.contains("attach") || ["win_create", "pallreduce_init"].contains(&&*call) {
        return Some(("0, 0, 0, NULL".into(), None));
    }
    if ["fetch_and_op", "compare_and_swap"].contains(&&*call) {
        return Some(("ONE_ITEM, 0, 0, &datatype".into(), None));
    }
    let copy = if procedure.parameters[index].intent == Intent::In { "COPY_IN" } else { "COPY_IN | COPY_OUT" };
    let allowed = match area {
        "one_sided" | "partitioned" | "extensions" => "DESCRIBE".into(),
        "file_access" if call.ends_with("_begin") => "DESCRIBE".into(),
        _ if ["messages", "file_access"].contains(&area) || call.contains("bcast") => format!("DESCRIBE | {copy}"),
        // The datatype of a collective serves several buffers or blocks, and some ranks may pass none.
        _ => return Some((format!("{copy}, 0, 0, NULL"), None)),
    };
    let (blocks, rest) = if rest[0].name == "partitions" { ("*partitions", &rest[1..]) } else { ("1", rest) };
    let (count, datatype) = (&*rest[0].name, &*rest[1].name);
    Some((format!("{allowed}, {blocks}, *{count}, &{datatype}"), Some((count, datatype))))
}

fn with_descriptors(procedure: &Procedure, abi: Abi) -> String {
    let signature = signature(procedure);
    let mut body = String::new();
    for (index, Parameter { name, .. }) in
        procedure.parameters.iter().enumerate().filter(|it| it.1.kind == Kind::Choice)
    {
        let Some((rule, replaced)) = section_rule(procedure, index) else {
            body += &format!("    {name} = base_of({name});\n");
            continue;
        };
        body += &format!("    {name} = section_in(&sections, {name}, {rule});\n");
        if let Some((count, datatype)) = replaced {
            body += &format!("    if (is_described(&sections, {datatype})) {count} = (void *)&one;\n");
        }
    }
    let (kind, object) = (procedure.parameters.iter())
        .find_map(|parameter| match &parameter.kind {
            Kind::Handle(kind)
                if parameter.intent == Intent::In && ["Comm", "File", "Win", "Session"].contains(&&**kind) =>
            {
                Some((&**kind, format!("*{}", parameter.name)))
            }
            _ => None,
        })
        .unwrap_or(("Comm", "MPI_COMM_SELF".into()));
    let (form, request) = match (procedure.makes_request(), procedure.call().ends_with("_init")) {
        (false, _) => ("BLOCKING", "NULL"),
        (true, false) => ("NONBLOCKING", "request"),
        (true, true) => ("PERSISTENT", "request"),
    };
    let arguments: Vec<_> = signature.iter().map(|(_, name)| name.replace("ierror", "&sections.code")).collect();
    format!(
        "static void s_{}({}) {{
    Sections sections = {{{form}}};
{body}    if (sections.code) PMPI_{kind}_call_errhandler({kind}_in({object}), sections.code);
    else {}({});
    sections_out(&sections, {request}, ierror);
}}\n",
        procedure.stem(),
        declared(&signature),
        plain_name(procedure, abi, Binding::F08),
        arguments.join(", "),
    )
}
