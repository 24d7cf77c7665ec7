// The calls of both peers that need more than their signature says, and those that the standard ABI lacks.

// Versions.

ENTRY(int, MPI_Get_version, int *version, int *subversion) {
    static const int peer[] = {PEER_VERSION};
    int code = plain_MPI_Get_version(version, subversion);
    if (!code) *version = peer[0], *subversion = peer[1];
    return code;
}

// MPI 5.0 has a library answer -1 if it is not the standard ABI. Programs choose their bindings by that.
ENTRY(int, MPI_Abi_get_version, int *major, int *minor) {
    int code = plain_MPI_Abi_get_version(major, minor);
    if (!code) *major = *minor = -1;
    return code;
}

ENTRY(int, MPI_Get_library_version, char *version, int *length) {
    int code = plain_MPI_Get_library_version(version, length);
    if (!code) *length += sprintf(version + *length, ", with the ABI of %s", PEER_NAME);
    return code;
}

// Error classes. Partita never raises those of the peer's extensions, but a program may ask about every class in its header.

static bool is_extension_class(int code) { return code >= PEER_FIRST_EXTENSION_CLASS && code <= PEER_LAST_EXTENSION_CLASS; }

ENTRY(int, MPI_Error_class, int code, int *class) {
    if (!is_extension_class(code) || !class) return plain_MPI_Error_class(code, class);
    *class = code;
    return MPI_SUCCESS;
}

ENTRY(int, MPI_Error_string, int code, char *text, int *length) {
    if (!is_extension_class(code) || !text || !length) return plain_MPI_Error_string(code, text, length);
    *length = sprintf(text, "error class %d, of an extension of %s", code, PEER_NAME);
    return MPI_SUCCESS;
}

// Attributes. A predefined one is the address of an `int` that lasts.

static int last_used_code;

static void update_last_used_code(const int *standard) {
    static const int *source;
    if (standard) __atomic_store_n(&source, standard, __ATOMIC_RELAXED);
    standard = __atomic_load_n(&source, __ATOMIC_RELAXED);
    if (standard) __atomic_store_n(&last_used_code, export_Error(*standard), __ATOMIC_RELAXED);
}

#define LASTING(standard, peer) if (**value == standard) { static const int lasting = peer; *value = &lasting; return; }

static void export_attribute(int keyval, const int **value) {
    switch (keyval) {
    case PEER_MPI_IO:
    case PEER_MPI_HOST: EACH_Rank(LASTING) return;
    case PEER_MPI_WIN_CREATE_FLAVOR: EACH_Flavor(LASTING) return;
    case PEER_MPI_WIN_MODEL: EACH_Model(LASTING) return;
    case PEER_MPI_LASTUSEDCODE: update_last_used_code(*value), *value = &last_used_code;
    }
}

ENTRY(int, MPI_Comm_get_attr, Peer_Comm comm, int keyval, void *value, int *flag) {
    int code = plain_MPI_Comm_get_attr(comm, keyval, value, flag);
    if (!code && *flag) export_attribute(keyval, value);
    return code;
}

ENTRY(int, MPI_Attr_get, Peer_Comm comm, int keyval, void *value, int *flag) {
    int code = plain_MPI_Attr_get(comm, keyval, value, flag);
    if (!code && *flag) export_attribute(keyval, value);
    return code;
}

ENTRY(int, MPI_Win_get_attr, Peer_Win win, int keyval, void *value, int *flag) {
    int code = plain_MPI_Win_get_attr(win, keyval, value, flag);
    if (!code && *flag) export_attribute(keyval, value);
    return code;
}

ENTRY(int, MPI_Add_error_class, int *class) {
    int code = plain_MPI_Add_error_class(class);
    update_last_used_code(NULL);
    return code;
}

ENTRY(int, MPI_Remove_error_class, int class) {
    int code = plain_MPI_Remove_error_class(class);
    update_last_used_code(NULL);
    return code;
}

ENTRY(int, MPI_Status_get_error, const Peer_Status *status, int *error) {
    int code = plain_MPI_Status_get_error(status, error);
    if (!code) *error = status->MPI_ERROR;
    return code;
}

// Spawning. Only the root's arguments say how many codes there are.

static int export_spawn_codes(int code, int *codes) {
    for (size_t i = 0; codes && i < partita_last_spawned(); i++) codes[i] = export_code(codes[i]);
    return code;
}

ENTRY(int, MPI_Comm_spawn, const char *command, char **argv, int maxprocs, Peer_Info info, int root, Peer_Comm comm,
      Peer_Comm *intercomm, int *codes) {
    return export_spawn_codes(plain_MPI_Comm_spawn(command, argv, maxprocs, info, root, comm, intercomm, codes), codes);
}

ENTRY(int, MPI_Comm_spawn_multiple, int count, char **commands, char ***argv, const int *maxprocs, const Peer_Info *info,
      int root, Peer_Comm comm, Peer_Comm *intercomm, int *codes) {
    int code = plain_MPI_Comm_spawn_multiple(count, commands, argv, maxprocs, info, root, comm, intercomm, codes);
    return export_spawn_codes(code, codes);
}

// Datatypes.

// The integers that an array's type was made from end with constants (MPI 5.0, section 5.1.13).
static void export_contents(Peer_Datatype datatype, int *integers) {
    MPI_Count length, other;
    int combiner;
    if (core.MPI_Type_get_envelope_c(import_Datatype(datatype), &length, &other, &other, &other, &combiner)) return;
    if (combiner != MPI_COMBINER_SUBARRAY && combiner != MPI_COMBINER_DARRAY) return;
    int *order = &integers[length - 1];
    *order = export_Order(*order);
    for (int i = 0, dimensions = combiner == MPI_COMBINER_DARRAY ? integers[2] : 0; i < dimensions; i++) {
        int *distribution = order - 3 * dimensions + i, *block = distribution + dimensions;
        *distribution = export_Distribution(*distribution);
        *block = export_BlockLength(*block);
    }
}

ENTRY(int, MPI_Type_get_contents, Peer_Datatype datatype, int max_integers, int max_addresses, int max_datatypes,
      int *integers, MPI_Aint *addresses, Peer_Datatype *datatypes) {
    int code = plain_MPI_Type_get_contents(datatype, max_integers, max_addresses, max_datatypes, integers, addresses, datatypes);
    if (!code) export_contents(datatype, integers);
    return code;
}

ENTRY(int, MPI_Type_get_contents_c, Peer_Datatype datatype, MPI_Count max_integers, MPI_Count max_addresses,
      MPI_Count max_counts, MPI_Count max_datatypes, int *integers, MPI_Aint *addresses, MPI_Count *counts,
      Peer_Datatype *datatypes) {
    int code = plain_MPI_Type_get_contents_c(datatype, max_integers, max_addresses, max_counts, max_datatypes, integers,
                                             addresses, counts, datatypes);
    if (!code) export_contents(datatype, integers);
    return code;
}

static bool is_marker(Peer_Datatype type) { return import_Datatype(type) == MPI_LB || import_Datatype(type) == MPI_UB; }

// Makes a struct that has `MPI_LB` or `MPI_UB`. It has two parts: the other fields, and an empty type that carries the bounds.
static int make_marked_struct(int count, const int *lengths, const MPI_Aint *offsets, const Peer_Datatype *types,
                              Peer_Datatype *newtype) {
    IMPORT_ARRAY(MPI_Datatype, Datatype, types, count)
    ARRAY(int, lengths, true, count)
    MPI_Aint lower = INTPTR_MAX, upper = INTPTR_MIN, natural_lower, natural_extent;
    for (int i = 0; i < count; i++) {
        if (types_[i] == MPI_LB && lengths[i] > 0 && offsets[i] < lower) lower = offsets[i];
        if (types_[i] == MPI_UB && lengths[i] > 0 && offsets[i] > upper) upper = offsets[i];
        lengths_[i] = is_marker(types[i]) && lengths[i] > 0 ? 0 : lengths[i];
        if (is_marker(types[i])) types_[i] = MPI_BYTE;
    }
    MPI_Datatype fields, empty, bounds, made;
    int code = core.MPI_Type_create_struct(count, lengths_, offsets, types_, &fields);
    if (code) return export_code(code);
    core.MPI_Type_get_extent(fields, &natural_lower, &natural_extent);
    if (lower == INTPTR_MAX) lower = natural_lower;
    if (upper == INTPTR_MIN) upper = natural_lower + natural_extent;
    core.MPI_Type_contiguous(0, MPI_BYTE, &empty);
    code = core.MPI_Type_create_resized(empty, lower, upper - lower, &bounds);
    if (!code) {
        code = core.MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 0}, (MPI_Datatype[]){fields, bounds}, &made);
        core.MPI_Type_free(&bounds);
    }
    core.MPI_Type_free(&empty);
    core.MPI_Type_free(&fields);
    if (!code) *newtype = export_Datatype(made);
    return export_code(code);
}

ENTRY(int, MPI_Type_create_struct, int count, const int *lengths, const MPI_Aint *offsets, const Peer_Datatype *types,
      Peer_Datatype *newtype) {
    for (int i = 0; lengths && offsets && types && newtype && i < count; i++)
        if (is_marker(types[i])) return make_marked_struct(count, lengths, offsets, types, newtype);
    return plain_MPI_Type_create_struct(count, lengths, offsets, types, newtype);
}

// The calls that MPI 3.0 removed.

ALIAS(MPI_Address, MPI_Get_address)
ALIAS(MPI_Errhandler_create, MPI_Comm_create_errhandler)
ALIAS(MPI_Errhandler_get, MPI_Comm_get_errhandler)
ALIAS(MPI_Errhandler_set, MPI_Comm_set_errhandler)
ALIAS(MPI_Type_hindexed, MPI_Type_create_hindexed)
ALIAS(MPI_Type_hvector, MPI_Type_create_hvector)
ALIAS(MPI_Type_struct, MPI_Type_create_struct)

ENTRY(int, MPI_Type_extent, Peer_Datatype datatype, MPI_Aint *extent) {
    return PMPI_Type_get_extent(datatype, &(MPI_Aint){0}, extent);
}

ENTRY(int, MPI_Type_lb, Peer_Datatype datatype, MPI_Aint *lower) { return PMPI_Type_get_extent(datatype, lower, &(MPI_Aint){0}); }

ENTRY(int, MPI_Type_ub, Peer_Datatype datatype, MPI_Aint *upper) {
    MPI_Aint lower;
    int code = PMPI_Type_get_extent(datatype, &lower, upper);
    if (!code) *upper += lower;
    return code;
}

// Handles and statuses in Fortran, where a status has the same bytes as in C.

#define FORTRAN_CALLS(Kind, Name, number)                                                                 \
    FAST_ENTRY(int, MPI_##Name##_c2f, Peer_##Kind handle) { return to_fortran_##Kind(handle); }           \
    FAST_ENTRY(Peer_##Kind, MPI_##Name##_f2c, int handle) { return from_fortran_##Kind(handle); }         \
    ALIAS(MPI_##Name##_toint, MPI_##Name##_c2f)                                                           \
    ALIAS(MPI_##Name##_fromint, MPI_##Name##_f2c)
EACH_KIND(FORTRAN_CALLS)

_Static_assert(sizeof(Peer_Status) == PEER_MPI_F_STATUS_SIZE * sizeof(int), "a status has the same size in Fortran");

extern int *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

static bool is_status(const void *status) {
    return is_given(status) && status != MPI_F_STATUS_IGNORE && status != MPI_F_STATUSES_IGNORE &&
           status != MPI_F08_STATUS_IGNORE && status != MPI_F08_STATUSES_IGNORE;
}

static int copy_status(const void *from, void *to, const char *call) {
    if (!is_status(from) || !is_status(to))
        return export_code(partita_raise(NULL, MPI_ERR_ARG, call, "a status is null, or is one to ignore"));
    memmove(to, from, sizeof(Peer_Status));
    return MPI_SUCCESS;
}

#define COPY_STATUS(name) ENTRY(int, name, const void *from, void *to) { return copy_status(from, to, #name); }
COPY_STATUS(MPI_Status_c2f) COPY_STATUS(MPI_Status_f2c) COPY_STATUS(MPI_Status_c2f08)
COPY_STATUS(MPI_Status_f082c) COPY_STATUS(MPI_Status_f2f08) COPY_STATUS(MPI_Status_f082f)

// The peers' extensions. A program that only links one of them must still load, so those that Partita lacks raise an error.

static int refuse(MPI_Comm comm, const char *call) {
    return export_code(partita_raise(comm, MPI_ERR_UNSUPPORTED_OPERATION, call, "Partita lacks this extension of " PEER_NAME));
}

#define REFUSE(name) ENTRY(int, name, void) { return refuse(NULL, #name); }
#define REFUSE_ON_COMM(name) ENTRY(int, name, Peer_Comm comm) { return refuse(import_Comm(comm), #name); }

REFUSE_ON_COMM(MPIX_Comm_agree) REFUSE_ON_COMM(MPIX_Comm_failure_ack) REFUSE_ON_COMM(MPIX_Comm_failure_get_acked)
REFUSE_ON_COMM(MPIX_Comm_get_failed) REFUSE_ON_COMM(MPIX_Comm_revoke) REFUSE_ON_COMM(MPIX_Comm_shrink)

// Partita takes no buffers in a GPU's memory.
ENTRY(int, MPIX_Query_cuda_support, void) { return false; }

// The peers' C++ bindings, which MPI 3.0 removed, hand over callbacks through private functions that cannot report an error.
#define REFUSE_CXX(name)                                                                                            \
    void name(void) {                                                                                               \
        fputs("partita: the program makes a callback through the C++ bindings, which Partita cannot call\n", stderr); \
        core.MPI_Abort(MPI_COMM_WORLD, MPI_ERR_UNSUPPORTED_OPERATION);                                              \
    }

// The predefined copy callback that keeps an attribute.
#define COPY_ATTRIBUTE(name)                                                                     \
    int name(Peer_Comm object, int keyval, void *state, void *value, void **copy, int *flag) {   \
        *copy = value, *flag = true;                                                             \
        return MPI_SUCCESS;                                                                      \
    }
