//! Writes the C function that converts one call's arguments, and the one that converts a callback's.
//!
//! To *import* is to turn the peer's value into the standard ABI's, and to *export* is the reverse. The functions and macros
//! that do it are in `abi/peers/`. A parameter's converted copy has its name and an underscore.

use syn::{Type, parse_quote};

use crate::{
    c,
    entry::{Area, Callback, Entry},
};

const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// The areas whose calls can be short. Their wrappers get their own copy of each conversion.
const FAST_AREAS: [&str; 6] = ["collectives", "extensions", "messages", "one_sided", "partitioned", "requests"];

/// What one parameter adds to a wrapper.
#[derive(Default)]
struct Conversion {
    before: String,
    argument: String,
    after: String,
}

impl Conversion {
    fn of(argument: String) -> Self {
        Self { argument, ..Self::default() }
    }
}

/// Declares a parameter with the peer's types.
fn declare(kind: &Type, name: &str) -> String {
    let element = c::inner(kind).unwrap_or(kind);
    match c::head(element) {
        _ if c::head(kind) == "Callback" => format!("void *{name}"),
        own if own == "Status" || HANDLES.contains(&&*own) => c::declare(kind, name).replacen("MPI_", "Peer_", 1),
        _ => c::declare(kind, name),
    }
}

/// The set in `constants.txt` that a parameter's values, or those that it points to, belong to.
fn set_of(area: &Area, call: &str, name: &str, element: &Type) -> Option<String> {
    let kind = c::head(element);
    let set = match (kind.as_str(), name) {
        (kind, _) if HANDLES.contains(&kind) => kind,
        ("TCbSafety" | "TSourceOrder", _) => &kind,
        ("i32", "dest" | "source" | "target_rank" | "root" | "rank_source" | "rank_dest") => "Rank",
        ("i32", "ranks1" | "ranks2" | "sources" | "destinations") => "Rank",
        ("i32", "rank") if area.module == "windows" => "Rank",
        ("i32", "tag" | "sendtag" | "recvtag") => "Tag",
        ("i32", "errorcode" | "errorclass" | "error") if call != "MPI_Abort" => "Error",
        ("i32", "keyval") => "Keyval",
        ("i32", "required" | "provided") => "Thread",
        ("i32", "result") => "Comparison",
        ("i32", "status") => "Topology",
        ("i32", "split_type") => "SplitType",
        ("i32", "order") => "Order",
        ("i32", "distribs") => "Distribution",
        ("i32", "dargs") => "BlockLength",
        ("i32", "combiner") => "Combiner",
        ("i32", "typeclass") => "TypeClass",
        ("i32", "lock_type") => "LockType",
        ("i32", "assertion") => "Assertion",
        ("i32", "amode") => "AccessMode",
        ("i32", "whence") => "Whence",
        ("i32", "verbosity") => "Verbosity",
        ("i32", "bind") => "Bind",
        ("i32", "scope") => "Scope",
        ("i32", "var_class") => "VariableClass",
        _ => return None,
    };
    Some(set.into())
}

/// The expression for the length of a parameter that is an array.
fn length(entry: &Entry, name: &str, kind: &Type) -> Option<&'static str> {
    let has = |other: &str| entry.parameters.iter().any(|(name, _)| name == other);
    let is_neighbourly = entry.name.contains("eighbor_");
    Some(match name {
        "requests" | "statuses" if has("incount") => "incount",
        "requests" | "statuses" | "types" => "count",
        "sendtypes" if is_neighbourly => "partita_shape(import_Comm(comm)).destinations",
        "recvtypes" if is_neighbourly => "partita_shape(import_Comm(comm)).sources",
        "sendtypes" => "import_buffer(sendbuf) == MPI_IN_PLACE ? 0 : partita_shape(import_Comm(comm)).peers",
        "recvtypes" => "partita_shape(import_Comm(comm)).peers",
        "info" if c::head(kind) == "In" => "partita_shape(import_Comm(comm)).rank == root ? count : 0",
        "datatypes" if has("max_datatypes") => "max_datatypes",
        "datatypes" => "num_elements ? *num_elements : 0",
        "distribs" | "dargs" => "ndims",
        "sources" if has("maxindegree") => "maxindegree",
        "destinations" if has("maxoutdegree") => "maxoutdegree",
        "sources" if has("indegree") => "indegree",
        "destinations" if has("outdegree") => "outdegree",
        "destinations" => "sum(degrees, n)",
        "ranks1" | "ranks2" | "sources" => "n",
        _ => return None,
    })
}

/// The limit of a text that a call writes without being told the room.
fn limit(call: &str, name: &str) -> Option<&'static str> {
    Some(match (call, name) {
        ("MPI_Comm_get_name" | "MPI_Type_get_name" | "MPI_Win_get_name", _) => "MPI_MAX_OBJECT_NAME",
        ("MPI_Get_processor_name", _) => "MPI_MAX_PROCESSOR_NAME",
        ("MPI_Error_string", _) => "MPI_MAX_ERROR_STRING",
        ("MPI_Info_get_nthkey", _) => "MPI_MAX_INFO_KEY",
        (_, "port_name") => "MPI_MAX_PORT_NAME",
        _ => return None,
    })
}

fn convert_text(entry: &Entry, name: &str, limit: &str) -> Conversion {
    let has_length = entry.parameters.iter().any(|(name, _)| name == "resultlen");
    let after = match name {
        "port_name" => format!("if (!code) code = export_port({name}, {name}_, __func__);"),
        _ if has_length => format!("if (!code) *resultlen = export_text({name}, {name}_, PEER_{limit});"),
        _ => format!("if (!code) export_text({name}, {name}_, PEER_{limit});"),
    };
    Conversion { before: format!("char {name}_[{limit}];"), argument: format!("{name} ? {name}_ : NULL"), after }
}

fn convert_status(name: &str, direction: &str, length: Option<&str>) -> Conversion {
    if let Some(length) = length {
        let (before, after) = (format!("BLANK_STATUSES({name}, {length})"), format!("EXPORT_STATUSES({name})"));
        return Conversion { before, argument: format!("{name}_"), after };
    }
    let fill = if direction == "Out" { format!("blank(&{name}_)") } else { format!("import_Status({name}, &{name}_)") };
    Conversion {
        before: format!("MPI_Status {name}_; if (is_given({name})) {fill};"),
        argument: format!("is_given({name}) ? &{name}_ : NULL"),
        after: match direction {
            "In" => String::new(),
            _ => format!("if (is_given({name})) export_Status(&{name}_, {name});"),
        },
    }
}

/// Converts what a pointer refers to. Only what the call has written is written back.
fn convert_pointer(name: &str, direction: &str, element: &Type, set: &str, length: Option<&str>) -> Conversion {
    let standard = c::declare(element, "");
    let unwritten = if HANDLES.contains(&set) { "NULL".into() } else { format!("({standard})UNWRITTEN") };
    let (before, after) = match (direction, length) {
        ("In", Some(length)) => (format!("IMPORT_ARRAY({standard}, {set}, {name}, {length})"), String::new()),
        ("InOut", Some(length)) if set == "Request" => {
            (format!("IMPORT_REQUESTS({name}, {length})"), format!("export_requests({name}_, {name}, {name}_length);"))
        }
        ("Out", Some(length)) => (
            format!("BLANK_ARRAY({standard}, {name}, {length}, {unwritten})"),
            format!("EXPORT_ARRAY({set}, {name}, {unwritten})"),
        ),
        ("InOut", None) => (
            format!("{standard}{name}_before = {name} ? import_{set}(*{name}) : 0, {name}_ = {name}_before;"),
            format!("if ({name}_ != {name}_before) *{name} = export_{set}({name}_);"),
        ),
        ("Out", None) => (
            format!("{standard}{name}_ = {unwritten};"),
            format!("if ({name}_ != {unwritten}) *{name} = export_{set}({name}_);"),
        ),
        _ => panic!("`length` has no rule for the array `{name}`"),
    };
    let argument = if length.is_some() { format!("{name}_") } else { format!("{name} ? &{name}_ : NULL") };
    Conversion { before, argument, after }
}

/// Whether MPI ignores this handle on some ranks or with some other arguments. It may then hold anything.
fn may_be_ignored(area: &Area, entry: &Entry, name: &str, set: &str) -> bool {
    let has_root = entry.parameters.iter().any(|(name, _)| name == "root");
    match (&*area.module, set) {
        ("collectives", "Datatype") => has_root || name != "datatype",
        ("collectives", "Op") | ("processes", "Info") => has_root,
        ("one_sided", "Datatype") => name == "origin_datatype" && entry.name.to_lowercase().contains("get_accumulate"),
        _ => name == "peer_comm",
    }
}

fn convert(area: &Area, entry: &Entry, name: &str, kind: &Type) -> Conversion {
    let (head, element) = (c::head(kind), c::inner(kind).unwrap_or(kind));
    let has_sentinels = ["buffering", "collectives", "extensions", "operations"].contains(&&*area.module);
    match (head.as_str(), set_of(area, &entry.name, name, element)) {
        ("Callback", _) => Conversion::of(format!("closure(call_{}, {name})", c::head(element))),
        _ if c::head(element) == "Status" => convert_status(name, &head, length(entry, name, kind)),
        (_, Some(set)) if may_be_ignored(area, entry, name, &set) => match length(entry, name, kind) {
            None => Conversion::of(format!("import_ignorable_{set}({name})")),
            length => convert_pointer(name, &head, element, &format!("ignorable_{set}"), length),
        },
        ("In" | "Out" | "InOut", Some(set)) => convert_pointer(name, &head, element, &set, length(entry, name, kind)),
        (_, Some(set)) => Conversion::of(format!("import_{set}({name})")),
        ("TextOut", _) if let Some(limit) = limit(&entry.name, name) => convert_text(entry, name, limit),
        ("Input" | "Buffer", _) if has_sentinels => Conversion::of(format!("import_buffer({name})")),
        ("OpaqueOut", _) if area.module == "buffering" => {
            Conversion { after: format!("if (!code) export_buffer({name});"), ..Conversion::of(name.into()) }
        }
        ("In" | "Out", _) if name.ends_with("weights") => Conversion::of(format!("import_weights({name})")),
        ("TPvarHandle", _) => Conversion::of(format!("import_variable({name})")),
        ("Offset", _) if entry.name == "MPI_File_set_view" => Conversion::of(format!("import_displacement({name})")),
        _ => Conversion::of(name.into()),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// The wrapper of `entry`. If `is_private`, hand-written code exports the call.
pub fn entry(area: &Area, entry: &Entry, is_private: bool) -> String {
    let Entry { name, parameters, .. } = entry;
    let declared = list(parameters.iter().map(|(name, kind)| declare(kind, name)));
    let declared = if declared.is_empty() { "void" } else { &declared };
    let result = c::declare(entry.result.as_ref().unwrap_or(&parse_quote!(i32)), "");
    let is_fast = FAST_AREAS.contains(&&*area.module) || name.starts_with("MPI_Win_flush");
    let head = match (is_private, is_fast) {
        (true, _) => format!("static RARE int plain_{name}({declared})"),
        (_, true) => format!("FAST_ENTRY({result}, {name}, {declared})"),
        (_, false) => format!("ENTRY({result}, {name}, {declared})"),
    };
    let conversions: Vec<_> = parameters.iter().map(|(name, kind)| convert(area, entry, name, kind)).collect();
    let call = format!("core.{name}({})", list(conversions.iter().map(|it| it.argument.clone())));
    if result.trim() != "int" {
        return format!("{head} {{ return {call}; }}\n");
    }
    let lines = |part: fn(&Conversion) -> &String| -> String {
        conversions.iter().map(part).filter(|line| !line.is_empty()).map(|line| format!("    {line}\n")).collect()
    };
    let (before, after) = (lines(|it| &it.before), lines(|it| &it.after));
    format!("{head} {{\n{before}    int code = {call};\n{after}    return export_code(code);\n}}\n")
}

/// The function that `libmpi_abi.so.1` calls in place of the program's.
pub fn adapter(callback: &Callback) -> String {
    let (mut before, mut after, mut arguments) = (String::new(), String::new(), Vec::new());
    for (index, kind) in callback.parameters.iter().enumerate() {
        let (name, element) = (format!("p{index}"), c::inner(kind).unwrap_or(kind));
        let set = match c::head(element) {
            set if set == "TCbSafety" || set == "Status" || HANDLES.contains(&&*set) => Some(set),
            set if set == "i32" && callback.is_variadic() => Some("Error".into()),
            _ => None,
        };
        arguments.push(match (set.as_deref(), c::inner(kind)) {
            (None, _) => name,
            (Some(set), None) => format!("export_{set}({name})"),
            (Some("Status"), _) => {
                before += &format!("    Peer_Status {name}_; export_Status({name}, &{name}_);\n");
                after += &format!("    import_Status(&{name}_, {name});\n");
                format!("&{name}_")
            }
            (Some(set), _) => {
                before += &format!("    {}_ = export_{set}(*{name});\n", declare(element, &name));
                // A handler may change the code.
                if set == "Error" {
                    after += &format!("    *{name} = import_Error({name}_);\n");
                }
                format!("&{name}_")
            }
        });
    }
    let parameters = || callback.parameters.iter().enumerate();
    let declared = list(parameters().map(|(index, kind)| c::declare(kind, &format!("p{index}"))));
    let (mut types, mut arguments) = (list(parameters().map(|(_, kind)| declare(kind, ""))), arguments.join(", "));
    // Open MPI passes an error handler a message and a null pointer too.
    if callback.is_variadic() {
        (types, arguments) = (types + ", const char *, void *", arguments + ", \"\", NULL");
    }
    let (name, result) = (&callback.name, if callback.returns_code { "int" } else { "void" });
    let call = format!("CALL({result}, function, ({types}), {arguments})");
    let body = match callback.returns_code {
        true => format!("    int code = {call};\n{after}    return import_Error(code);\n"),
        false => format!("    {call};\n{after}"),
    };
    format!("static {result} call_{name}(void *function, {declared}) {{\n{before}{body}}}\n")
}
