// What only Open MPI's library exports.

const char partita_front_end[] = "openmpi";

// Handles that Partita lacks, and that every call refuses.
OBJECT_512(NULL, ompi_mpi_2cplex, 26) OBJECT_512(NULL, ompi_mpi_2dblcplex, 27)
OBJECT_512(NULL, ompi_mpi_short_float, -1) OBJECT_512(NULL, ompi_mpi_c_short_float_complex, -1)
OBJECT_512(NULL, ompi_mpi_cxx_sfltcplex, -1) OBJECT_512(NULL, ompi_mpi_ldblcplex, -1)
OBJECT_1024(NULL, ompi_mpi_errors_throw_exceptions, -1)

// The predefined callbacks are real functions.
#define PREDEFINED_CALLBACKS(prefix)                                                                          \
    COPY_ATTRIBUTE(prefix##_DUP_FN)                                                                           \
    int prefix##_NULL_COPY_FN(Peer_Comm object, int keyval, void *state, void *value, void *copy, int *flag) { \
        *flag = false;                                                                                        \
        return MPI_SUCCESS;                                                                                   \
    }                                                                                                         \
    int prefix##_NULL_DELETE_FN(Peer_Comm object, int keyval, void *value, void *state) { return MPI_SUCCESS; }
PREDEFINED_CALLBACKS(OMPI_C_MPI) PREDEFINED_CALLBACKS(OMPI_C_MPI_COMM)
PREDEFINED_CALLBACKS(OMPI_C_MPI_TYPE) PREDEFINED_CALLBACKS(OMPI_C_MPI_WIN)

// The common blocks of the Fortran bindings.
#define COMMON __attribute__((aligned(16)))
COMMON int mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_errcodes_ignore_;
COMMON int mpi_fortran_unweighted_, mpi_fortran_weights_empty_;
COMMON char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;
COMMON int mpi_fortran_status_ignore_[PEER_MPI_F_STATUS_SIZE], mpi_fortran_statuses_ignore_[PEER_MPI_F_STATUS_SIZE];
int *MPI_F_STATUS_IGNORE = mpi_fortran_status_ignore_, *MPI_F_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;
int *MPI_F08_STATUS_IGNORE = mpi_fortran_status_ignore_, *MPI_F08_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;

// Some of MPI's own hints have keys that are too long for this ABI. A program that lists the keys does not see those.

// Counts the keys that fit, and stops at the `n`th, which it leaves in `key`.
static int find_key(Peer_Info info, int n, char key[MPI_MAX_INFO_KEY], int *count) {
    int all = 0, code = core.MPI_Info_get_nkeys(import_Info(info), &all);
    *count = 0;
    for (int i = 0; !code && i < all && *count <= n; i++) {
        code = core.MPI_Info_get_nthkey(import_Info(info), i, key);
        *count += !code && strlen(key) < PEER_MPI_MAX_INFO_KEY;
    }
    return export_code(code);
}

ENTRY(int, MPI_Info_get_nkeys, Peer_Info info, int *count) {
    char key[MPI_MAX_INFO_KEY];
    return count ? find_key(info, INT_MAX, key, count) : plain_MPI_Info_get_nkeys(info, count);
}

ENTRY(int, MPI_Info_get_nthkey, Peer_Info info, int n, char *key) {
    if (n < 0 || !key) return plain_MPI_Info_get_nthkey(info, n, key);
    char found[MPI_MAX_INFO_KEY];
    int count, code = find_key(info, n, found, &count);
    if (code) return code;
    if (count <= n) return export_code(partita_raise(NULL, MPI_ERR_ARG, __func__ + 1, "the info object has too few keys"));
    strcpy(key, found);
    return MPI_SUCCESS;
}

// A program may count on a value to fit in `MPI_MAX_INFO_VAL` bytes, so a longer one, such as a file's name, seems to end there.

ENTRY(int, MPI_Info_get_valuelen, Peer_Info info, const char *key, int *length, int *flag) {
    int code = plain_MPI_Info_get_valuelen(info, key, length, flag);
    if (!code && *flag && *length >= PEER_MPI_MAX_INFO_VAL) *length = PEER_MPI_MAX_INFO_VAL - 1;
    return code;
}

ENTRY(int, MPI_Info_get_string, Peer_Info info, const char *key, int *room, char *value, int *flag) {
    int code = plain_MPI_Info_get_string(info, key, room, value, flag);
    if (!code && *flag && *room > PEER_MPI_MAX_INFO_VAL) *room = PEER_MPI_MAX_INFO_VAL;
    return code;
}

// The split types from `OMPI_COMM_TYPE_HWTHREAD` to `OMPI_COMM_TYPE_HOST` name a resource. A board is taken for its host.
ENTRY(int, MPI_Comm_split_type, Peer_Comm comm, int split_type, int key, Peer_Info info, Peer_Comm *newcomm) {
    static const char *const resources[] = {"hwthread", "core", "l1cache", "l2cache", "l3cache", "socket", "numa", "node", "node"};
    if (split_type < 1 || split_type > (int)(sizeof resources / sizeof *resources))
        return plain_MPI_Comm_split_type(comm, split_type, key, info, newcomm);
    MPI_Info guide;
    int code = core.MPI_Info_create(&guide);
    if (code) return export_code(code);
    core.MPI_Info_set(guide, "mpi_hw_resource_type", resources[split_type - 1]);
    code = plain_MPI_Comm_split_type(comm, PEER_MPI_COMM_TYPE_HW_GUIDED, key, export_Info(guide), newcomm);
    core.MPI_Info_free(&guide);
    return code;
}

ALIAS(MPIX_Query_rocm_support, MPIX_Query_cuda_support)

REFUSE_ON_COMM(MPIX_Comm_ack_failed) REFUSE_ON_COMM(MPIX_Comm_iagree) REFUSE_ON_COMM(MPIX_Comm_is_revoked)
REFUSE(MPI_Session_set_info)

// `libmpi_cxx.so.40` needs these to load. Only its callbacks, and their errors, use them.
REFUSE_CXX(ompi_attr_create_keyval) REFUSE_CXX(ompi_errhandler_create) REFUSE_CXX(ompi_errhandler_invoke)
REFUSE_CXX(ompi_op_set_cxx_callback)
int ompi_errcode_intern_lastused;
void *ompi_errcodes_intern[15], *ompi_registered_datareps[9];
