/* Fortran's arguments as C's, and back. */

/* Returns zeroed memory. A process that cannot get it stops, as in a Fortran ALLOCATE. */
SHARED void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory) {
        fprintf(stderr, "partita: a Fortran call cannot allocate %zu times %zu bytes\n", count, size);
        abort();
    }
    return memory;
}

/* In mpi_f08 the error argument is optional. */
static inline void give(MPI_Fint *ierror, int code) {
    if (ierror) *ierror = code;
}

SHARED void *buffer_in(void *at) {
    if (is_bottom(at)) return (void *)MPI_BOTTOM;
    if (is_in_place(at)) return (void *)MPI_IN_PLACE;
    return is_automatic(at) ? (void *)MPI_BUFFER_AUTOMATIC : at;
}

SHARED void *detached_out(void *at) { return at == (void *)MPI_BUFFER_AUTOMATIC ? F08_AUTOMATIC : at; }

SHARED MPI_Status *status_in(MPI_Fint *at) { return is_status_ignore(at) ? (MPI_Status *)MPI_STATUS_IGNORE : at; }

SHARED int *weights_in(MPI_Fint *at) {
    if (is_unweighted(at)) return (int *)MPI_UNWEIGHTED;
    return is_weights_empty(at) ? (int *)MPI_WEIGHTS_EMPTY : at;
}

/* Fortran counts the requests of an array from 1. MPI_UNDEFINED is negative. */
SHARED void indices_out(MPI_Fint *indices, int count) {
    for (int i = 0; i < count; i++) indices[i] += indices[i] >= 0;
}

/* A string without the blanks that pad it, for the caller to free. */
SHARED char *name_in(const char *text, size_t length) {
    while (length > 0 && text[length - 1] == ' ') length--;
    return memcpy(allocate(length + 1, 1), text, length);
}

/* The same, without the blanks at its start either. */
SHARED char *text_in(const char *text, size_t length) {
    while (length > 0 && *text == ' ') text++, length--;
    return name_in(text, length);
}

/* No call writes a longer string, unless an argument gives it more room. */
enum { TEXT_ROOM = 8192 };

/* Copies what fits, pads it with blanks, and returns the length copied. */
SHARED int text_out(char *to, size_t room, const char *text) {
    size_t length = strnlen(text, room);
    memcpy(to, text, length);
    memset(to + length, ' ', room - length);
    return (int)length;
}

/* An array of handles in C. `handles` has `count` for the call, and then the same again, to show which it changed. */
#define HANDLE_ARRAY(Kind)                                                                                             \
    typedef struct {                                                                                                   \
        MPI_##Kind *handles, room[64];                                                                                 \
        size_t count;                                                                                                  \
    } Kind##Array;                                                                                                     \
                                                                                                                       \
    /* `from` is null for an array that the call only writes. */                                                       \
    SHARED MPI_##Kind *Kind##_array_in(Kind##Array *array, const MPI_Fint *from, MPI_Count given) {                    \
        size_t count = array->count = given > 0 ? given : 0;                                                           \
        MPI_##Kind *handles = array->handles = count <= 32 ? array->room : allocate(count, 2 * sizeof *handles);       \
        for (size_t i = 0; i < count; i++) handles[i] = handles[count + i] = from ? Kind##_in(from[i]) : 0;            \
        return handles;                                                                                                \
    }                                                                                                                  \
                                                                                                                       \
    /* `to` is null for an array that the call only reads. */                                                          \
    SHARED void Kind##_array_out(Kind##Array *array, MPI_Fint *to) {                                                   \
        MPI_##Kind *handles = array->handles;                                                                          \
        for (size_t i = 0; to && i < array->count; i++)                                                                \
            if (handles[i] != handles[array->count + i]) to[i] = Kind##_out(handles[i]);                               \
        if (handles != array->room) free(handles);                                                                     \
    }

HANDLE_ARRAY(Datatype)
HANDLE_ARRAY(Info)
HANDLE_ARRAY(Request)

/* The number of ranks that an all-to-all exchanges with. */
SHARED int peers(MPI_Fint handle) {
    MPI_Comm comm = Comm_in(handle);
    int is_inter = 0, size = 0;
    if (PMPI_Comm_test_inter(comm, &is_inter)) return 0;
    (is_inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
    return size;
}

/* The number of neighbours that this rank sends to, or receives from. */
SHARED int neighbors(MPI_Fint handle, bool sends) {
    MPI_Comm comm = Comm_in(handle);
    int topology, rank, weighted, in = 0, out = 0;
    if (PMPI_Topo_test(comm, &topology)) return 0;
    if (topology == MPI_CART) {
        PMPI_Cartdim_get(comm, &in);
        out = in *= 2;
    } else if (topology == MPI_GRAPH) {
        PMPI_Comm_rank(comm, &rank);
        PMPI_Graph_neighbors_count(comm, rank, &in);
        out = in;
    } else if (topology == MPI_DIST_GRAPH) {
        PMPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    }
    return sends ? out : in;
}

/* An error of the bindings' own. It gets a code, which carries its text, when it first happens. */
typedef struct {
    int error_class;
    const char *text;
    atomic_int code;
} Refusal;

SHARED int code_of(Refusal *refusal) {
    int code = refusal->code;
    if (code) return code;
    if (PMPI_Add_error_code(refusal->error_class, &code)) return refusal->error_class;
    PMPI_Add_error_string(code, refusal->text);
    return refusal->code = code;
}
