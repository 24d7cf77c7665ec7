//! Exports the glue under the names that each ABI's programs ask for.
//!
//! Names that come from a module, such as `__mpi_f08_types_MOD_mpi_comm_eq`, are spelled as gfortran spells them. Debian and
//! conda-forge build both other libraries with it.

use super::{
    Abi, Binding, HANDLES, constants, glue,
    modules::TYPES_MODULE,
    procedure::{Kind, Procedure},
};

/// The calls that MPI 3.0 removed, and their functions.
const REMOVED: [(&str, &str); 10] = [
    ("address", "f_address"),
    ("errhandler_create", "f_comm_create_errhandler"),
    ("errhandler_get", "f_comm_get_errhandler"),
    ("errhandler_set", "f_comm_set_errhandler"),
    ("type_extent", "f_type_extent"),
    ("type_hindexed", "f_type_hindexed"),
    ("type_hvector", "f_type_hvector"),
    ("type_lb", "f_type_lb"),
    ("type_struct", "f_type_struct"),
    ("type_ub", "f_type_ub"),
];

pub fn source(procedures: &[Procedure], abi: Abi) -> String {
    let mut symbols = Symbols { abi, text: String::new() };
    procedures.iter().filter(|procedure| abi.has(procedure)).for_each(|procedure| symbols.procedure(procedure));
    for (name, function) in REMOVED {
        symbols.export(function, symbols.manglings(&format!("mpi_{name}")));
    }
    if abi == Abi::OpenMpi {
        symbols.export("f08_buffer_detach", ["ompi_buffer_detach_f08".into(), "pompi_buffer_detach_f08".into()]);
    }
    symbols.callbacks();
    symbols.sizes();
    symbols.operators();
    symbols.types();
    symbols.handles();
    symbols.text
}

/// The predefined callbacks, in lower case, and their functions.
pub fn callbacks() -> Vec<(String, &'static str)> {
    let mut callbacks = vec![("mpi_conversion_fn_null".to_owned(), "conversion_fn_null")];
    for prefix in ["mpi", "mpi_comm", "mpi_type", "mpi_win"] {
        callbacks.extend([
            (format!("{prefix}_null_copy_fn"), "null_copy_fn"),
            (format!("{prefix}_null_delete_fn"), "null_delete_fn"),
            (format!("{prefix}_dup_fn"), if prefix == "mpi" { "narrow_dup_fn" } else { "dup_fn" }),
        ]);
    }
    callbacks
}

struct Symbols {
    abi: Abi,
    text: String,
}

impl Symbols {
    fn export(&mut self, function: &str, names: impl IntoIterator<Item = String>) {
        self.text += &format!("NAMES_OF({function}) {};\n", Vec::from_iter(names).join(", "));
    }

    /// The symbols of an external procedure and of its profiling twin.
    fn manglings(&self, name: &str) -> Vec<String> {
        let of = |name: String| match self.abi {
            Abi::Standard => vec![format!("{name}_")],
            _ => vec![format!("{name}_"), format!("{name}__"), name.to_uppercase(), name],
        };
        [name.to_owned(), format!("p{name}")].into_iter().flat_map(of).collect()
    }

    fn procedure(&mut self, procedure: &Procedure) {
        let (abi, name) = (self.abi, procedure.name.to_lowercase());
        // Open MPI 4 has the persistent collectives as extensions.
        let is_extension = abi == Abi::OpenMpi && procedure.area == "collectives" && name.ends_with("_init");
        let extension = is_extension.then(|| name.replacen("mpi", "mpix", 1));
        if procedure.is_in(Binding::F90) {
            let mut names = self.manglings(&name);
            names.extend(extension.iter().flat_map(|name| self.manglings(name)));
            if procedure.has(&Kind::Pointer) {
                names.extend(self.manglings(&format!("{name}_cptr")));
            }
            if abi == Abi::OpenMpi && ["mpi_wtime", "mpi_wtick", "mpi_aint_add", "mpi_aint_diff"].contains(&&*name) {
                names.extend(self.manglings(&format!("{name}_f90")));
            }
            self.export(&glue::function(procedure, abi, Binding::F90), names);
        }
        if !procedure.is_in(Binding::F08) {
            return;
        }
        let specific = procedure.specific().to_lowercase();
        let mut names = vec![if abi == Abi::OpenMpi { format!("{name}_f08") } else { specific.clone() }];
        if abi == Abi::Mpich && procedure.is_large() {
            // MPICH 4.0 has this spelling.
            names.push(specific.replace("_c_f08", "_f08") + "_large");
        }
        names.extend(extension.map(|name| name + "_f08"));
        let twin = |name: &str| if abi == Abi::Mpich { name.replacen("mpi", "pmpir", 1) } else { format!("p{name}") };
        let names = names.iter().flat_map(|name| [format!("{name}_"), twin(name) + "_"]);
        self.export(&glue::function(procedure, abi, Binding::F08), names);
        if abi == Abi::Standard {
            self.relay(procedure);
        }
    }

    fn relay(&mut self, procedure: &Procedure) {
        let Some(relay) = procedure.relay() else { return };
        let signature = glue::signature(procedure);
        let is_buffer = |name: &str| procedure.parameters.iter().any(|it| it.name == name && it.kind == Kind::Choice);
        let pass = |(_, name): &(_, String)| {
            if is_buffer(name) { format!("as_gnu(&gnu_{name}, {name})") } else { name.clone() }
        };
        let rooms: Vec<_> = signature.iter().filter(|it| is_buffer(&it.1)).map(|it| format!("gnu_{}", it.1)).collect();
        self.text += &format!(
            "void {relay}({}) {{ GnuDescriptor {}; {}_({}); }}\n",
            glue::declared(&signature),
            rooms.join(", "),
            procedure.specific().to_lowercase(),
            signature.iter().map(pass).collect::<Vec<_>>().join(", "),
        );
    }

    fn callbacks(&mut self) {
        let mut tests = Vec::new();
        for (name, function) in
            callbacks().into_iter().chain([("mpi_conversion_fn_null_c".into(), "conversion_fn_null")])
        {
            let mut names = self.manglings(&name);
            names.extend((self.abi != Abi::Standard).then(|| format!("__mpi_f08_callbacks_MOD_{name}")));
            if function == "conversion_fn_null" {
                tests.extend(names.iter().map(|name| format!("function == {name}")));
            }
            self.export(function, names);
        }
        // In a program that is not position-independent, each name of a function has an address of its own.
        self.text += &format!(
            "static void *conversion_in(void *function) {{ return {} ? NULL : function; }}\n",
            tests.join(" || ")
        );
    }

    /// The procedures of `MPI_Sizeof`.
    fn sizes(&mut self) {
        // The bits in the name of a complex type are those of one part.
        let by_bits = [
            ("character", 1),
            ("logical", 4),
            ("int8", 1),
            ("int16", 2),
            ("int32", 4),
            ("int64", 8),
            ("real16", 2),
            ("real32", 4),
            ("real64", 8),
            ("real128", 16),
            ("complex16", 4),
            ("complex32", 8),
            ("complex64", 16),
            ("complex128", 32),
        ];
        match self.abi {
            Abi::Standard => self.export("size_of_element", ["partita_sizeof_".into()]),
            Abi::OpenMpi => {
                for (kind, bytes) in by_bits {
                    let ranks = (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]);
                    let names = ranks.flat_map(|rank| ["", "p"].map(|twin| format!("{twin}mpi_sizeof_{kind}_{rank}_")));
                    self.export(&format!("size_{bytes}"), names);
                }
            }
            Abi::Mpich => {
                for (kind, bytes) in by_bits {
                    let mark = if kind.ends_with(char::is_numeric) { "x" } else { "" };
                    self.export(&format!("size_{bytes}"), [format!("__mpi_f08_types_MOD_mpi_sizeof_{mark}{kind}")]);
                }
                let by_bytes =
                    [("ch ch1 i1", 1), ("i2", 2), ("i i4 l l4 r r4", 4), ("cx cx8 d i8 r8", 8), ("cx16", 16)];
                for (kinds, bytes) in by_bytes {
                    let both = |kind| ["", "v"].map(|array| format!("__mpi_sizeofs_MOD_mpi_sizeof_{kind}{array}"));
                    self.export(&format!("size_{bytes}"), kinds.split(' ').flat_map(both));
                }
                let names = ["mpi_status_f2f08", "mpi_status_f082f", "pmpi_status_f2f08", "pmpi_status_f082f"];
                self.export("copy_status", names.map(|name| format!("__mpi_f08_types_MOD_{name}")));
            }
        }
    }

    /// `==` and `/=` of handles.
    fn operators(&mut self) {
        for kind in HANDLES.map(str::to_lowercase) {
            for (function, short, long) in [("are_same", "eq", "eq"), ("are_different", "ne", "neq")] {
                let names = match self.abi {
                    Abi::Standard => vec![format!("partita_{kind}_{short}_")],
                    Abi::Mpich => vec![
                        format!("__mpi_constants_MOD_{kind}{long}"),
                        format!("__mpi_f08_types_MOD_mpi_{kind}_{long}"),
                        format!("__mpi_f08_types_MOD_mpi_{kind}_f08_{long}_f"),
                        format!("__mpi_f08_types_MOD_mpi_{kind}_f_{long}_f08"),
                    ],
                    Abi::OpenMpi => {
                        self.type_modules().iter().map(|it| format!("__{it}_MOD_ompi_{kind}_op_{short}")).collect()
                    }
                };
                self.export(function, names);
            }
        }
    }

    /// The modules that define the derived types, in any version of the ABI's library.
    fn type_modules(&self) -> &'static [&'static str] {
        match self.abi {
            Abi::Standard => &[TYPES_MODULE],
            Abi::Mpich => &["mpi_constants", "mpi_f08_types"],
            Abi::OpenMpi => &["mpi_f08_types", "mpi_types"],
        }
    }

    /// What gfortran would have put in the object of a module for each derived type.
    fn types(&mut self) {
        for module in self.type_modules() {
            let own = |kind: &str| format!("{module}_Mpi_{}", kind.to_lowercase());
            let handles = HANDLES.map(|kind| (own(kind), "1", "assign_handle"));
            let pointers = ["ptr", "funptr"].map(|kind| (format!("__iso_c_binding_C_{kind}"), "2", "assign_pointer"));
            let status = (own("Status"), "MPI_F_STATUS_SIZE", "assign_status");
            for (name, length, assign) in handles.into_iter().chain(pointers).chain([status]) {
                let hash = name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(65599).wrapping_add(byte.into()));
                let hash = hash % 100_000_000;
                let [initial, copy, table] =
                    ["def_init", "copy", "vtab"].map(|it| format!("__{module}_MOD___{it}_{name}"));
                self.export(assign, [copy]);
                self.text += &format!("MPI_Fint {initial}[{length}];\n");
                self.text += &format!("TypeTable {table} = {{{hash}, sizeof {initial}, NULL, {initial}, {assign}}};\n");
            }
        }
    }

    /// gfortran gives a constant of a derived type a symbol.
    fn handles(&mut self) {
        let prefixes: &[_] = match self.abi {
            Abi::Standard => &["__mpi_f08_MOD_"],
            Abi::Mpich => &["__mpi_f08_compile_constants_MOD_"],
            Abi::OpenMpi => &["__mpi_f08_types_MOD_", "ompi_f08_"],
        };
        for constant in constants::read(self.abi).iter().filter(|constant| HANDLES.contains(&&*constant.kind)) {
            let (name, value) = (constant.name.to_lowercase(), constant.value);
            self.text.extend(prefixes.iter().map(|prefix| format!("const MPI_Fint {prefix}{name} = {value};\n")));
        }
    }
}
