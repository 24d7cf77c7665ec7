// Open MPI's handles and status.
//
// A predefined handle is the address of an exported object, which holds the standard ABI's handle. The loader may move an
// object into the program, so each has the size that it has in Open MPI, and nothing assumes where it is.
// Any other handle is odd: an identifier, rotated so that a bit that no kind uses comes lowest, and with that bit set.

struct object {
    void *standard;
    int fortran;
};

#define OBJECT(size, name, standard, fortran) \
    union {                                   \
        struct object object;                 \
        char padding[size];                   \
    } name = {{standard, fortran}};
#define OBJECT_256(standard, name, fortran) OBJECT(256, name, standard, fortran)
#define OBJECT_512(standard, name, fortran) OBJECT(512, name, standard, fortran)
#define OBJECT_1024(standard, name, fortran) OBJECT(1024, name, standard, fortran)
#define OBJECT_1536(standard, name, fortran) OBJECT(1536, name, standard, fortran)
#define OBJECT_2048(standard, name, fortran) OBJECT(2048, name, standard, fortran)
EACH_Group(OBJECT_256) EACH_Info(OBJECT_256) EACH_Message(OBJECT_256) EACH_Request(OBJECT_256)
EACH_Comm(OBJECT_512) EACH_Datatype(OBJECT_512) EACH_Session(OBJECT_512) EACH_Win(OBJECT_512)
EACH_Errhandler(OBJECT_1024) EACH_File(OBJECT_1536) EACH_Op(OBJECT_2048)

enum { ROTATION = GENERATION_SHIFT - 1 };

static inline void *import_handle(const struct object *handle) {
    uintptr_t id = (uintptr_t)handle - 1;
    if ((uintptr_t)handle & 1) return (void *)(id << ROTATION | id >> (64 - ROTATION));
    return likely(handle) ? handle->standard : NULL;
}

static inline struct object *export_handle(uintptr_t id) { return (void *)((id >> ROTATION | id << (64 - ROTATION)) + 1); }

#define EXPORT_CASE(standard, name, fortran) case (uintptr_t)standard: return &name.object;
#define FORTRAN_CASE(standard, name, fortran) case fortran: return &name.object;
#define CONVERT_HANDLE(Kind, Name, number)                                                                     \
    typedef struct object *Peer_##Kind;                                                                        \
    static inline MPI_##Kind import_##Kind(Peer_##Kind handle) { return import_handle(handle); }               \
    static inline Peer_##Kind export_##Kind(MPI_##Kind handle) {                                               \
        switch ((uintptr_t)handle) { EACH_##Kind(EXPORT_CASE) }                                                \
        return export_handle((uintptr_t)handle);                                                               \
    }                                                                                                          \
    static inline int to_fortran_##Kind(Peer_##Kind handle) {                                                  \
        if (handle && !((uintptr_t)handle & 1)) return handle->fortran;                                        \
        int number_ = core.MPI_##Name##_toint(import_handle(handle));                                          \
        return number_ ? number_ : -1;                                                                         \
    }                                                                                                          \
    static inline Peer_##Kind from_fortran_##Kind(int handle) {                                                \
        switch (handle) { EACH_##Kind(FORTRAN_CASE) }                                                          \
        MPI_##Kind found = core.MPI_##Name##_fromint(handle);                                                  \
        return is_predefined(found) ? NULL : export_handle((uintptr_t)found);                                  \
    }
EACH_KIND(CONVERT_HANDLE)

// A handle that MPI ignores may hold anything. It is followed only if it is in this hash set of the predefined objects.
enum { SET_SIZE = 512 };
static const struct object *predefined[SET_SIZE];

// The place of `handle`, or the empty one where it would be. No two objects are closer than 256 bytes.
static inline const struct object **place_of(const struct object *handle) {
    size_t index = (uintptr_t)handle / 256 % SET_SIZE;
    while (predefined[index] && predefined[index] != handle) index = (index + 1) % SET_SIZE;
    return &predefined[index];
}

// An older name for a datatype.
OBJECT_512(MPI_C_FLOAT_COMPLEX, ompi_mpi_c_complex, 69)

__attribute__((constructor)) static void list_predefined(void) {
#define LIST(standard, name, fortran) *place_of(&name.object) = &name.object;
    EACH_Comm(LIST) EACH_Datatype(LIST) EACH_Info(LIST) EACH_Op(LIST) LIST(, ompi_mpi_c_complex, )
}

static inline void *import_ignorable(const struct object *handle) {
    return (uintptr_t)handle & 1 || *place_of(handle) ? import_handle(handle) : NULL;
}
#define import_ignorable_Comm import_ignorable
#define import_ignorable_Datatype import_ignorable
#define import_ignorable_Info import_ignorable
#define import_ignorable_Op import_ignorable

static inline void import_requests(const Peer_Request *peer, MPI_Request *standard, MPI_Count count) {
#pragma GCC unroll 4
    for (MPI_Count i = 0; i < count; i++) standard[i] = import_Request(peer[i]);
}

// The last two fields are a `size_t` in Open MPI. A status from Fortran is aligned only as an `int`.
typedef struct {
    int MPI_SOURCE, MPI_TAG, MPI_ERROR, cancelled;
    uint32_t bytes[2];
} Peer_Status;

static inline void import_private_fields(const Peer_Status *status, int *fields) {
    uint64_t bytes;
    memcpy(&bytes, status->bytes, sizeof bytes);
    fields[BYTES_LOW] = (int)bytes;
    fields[BYTES_HIGH] = (int)(bytes >> 32);
    fields[CANCELLED] = status->cancelled != 0;
}

static inline void export_private_fields(const int *fields, Peer_Status *status) {
    uint64_t bytes = (uint64_t)(uint32_t)fields[BYTES_HIGH] << 32 | (uint32_t)fields[BYTES_LOW];
    memcpy(status->bytes, &bytes, sizeof bytes);
    status->cancelled = fields[CANCELLED];
}

_Static_assert(PEER_MPI_IN_PLACE == 1, "MPI_IN_PLACE is the standard ABI's");
#define import_buffer(buffer) buffer
#define export_buffer(buffer) (void)buffer

static inline int *import_weights(const int *weights) {
    if ((intptr_t)weights == PEER_MPI_UNWEIGHTED) return MPI_UNWEIGHTED;
    return (intptr_t)weights == PEER_MPI_WEIGHTS_EMPTY ? MPI_WEIGHTS_EMPTY : (int *)weights;
}

static inline MPI_T_pvar_handle import_variable(MPI_T_pvar_handle handle) {
    return (intptr_t)handle == PEER_MPI_T_PVAR_ALL_HANDLES ? MPI_T_PVAR_ALL_HANDLES : handle;
}

// From `MPI_ERR_PROC_FAILED` to `MPI_ERR_REVOKED`.
enum { PEER_FIRST_EXTENSION_CLASS = 75, PEER_LAST_EXTENSION_CLASS = 77 };

// Some programs look for the release that they were compiled with in the library's version.
#define PEER_NAME "Open MPI v4.1 and v5.0"
#define PEER_VERSION 3, 1
