// MPICH's handles and status.
//
// A handle is an `int`. For an object that the program made, its two highest bits are set, which they are in no predefined
// handle. Then come four bits that mix the identifier's kind and generation, and last the index. A file's handle is a pointer,
// and holds the whole identifier.

#define DECLARE_HANDLE(Kind, Name, number) typedef int Peer_##Kind;
EACH_KIND_BUT_FILE(DECLARE_HANDLE)
typedef MPI_File Peer_File;

// The start of `Table` in `src/mpi/table.rs`. Reading it here saves a call for each handle.
struct table {
    uint64_t mask;
    const uint64_t *const *directory;
};

#define NUMBER_KIND(Kind, Name, number) KIND_##Kind = number,
enum { EACH_KIND_BUT_FILE(NUMBER_KIND) KINDS };

static const struct table *tables[KINDS];

__attribute__((constructor)) static void find_tables(void) {
#define FIND_TABLE(Kind, Name, number) tables[number] = partita_table(number);
    EACH_KIND_BUT_FILE(FIND_TABLE)
}

static inline int shorten(uint64_t id) {
    return (int)(((uint32_t)id + ((uint32_t)(id >> GENERATION_SHIFT) << INDEX_BITS)) | 0xc0000000);
}

// The table as it is now, which holds every object that the program has a handle of.
static inline struct table current(int kind) {
    // The orderings are those of `Table::stamp_at`.
    const struct table *table = tables[kind];
    uint64_t mask = __atomic_load_n(&table->mask, __ATOMIC_ACQUIRE);
    return (struct table){mask, __atomic_load_n(&table->directory, __ATOMIC_ACQUIRE)};
}

// The call loads the stamp again before it uses the object.
static inline uint64_t stamp_at(struct table table, int handle) {
    return __atomic_load_n(table.directory[table.mask & (uint32_t)handle], __ATOMIC_RELAXED);
}

// A handle that names no object gives one that every call refuses, and whose low half shows in the message.
static inline void *unknown(int handle) { return (void *)(0xffffffff00000000 | (uint32_t)handle); }

static inline void *lengthen(int kind, int handle) {
    uint64_t id = stamp_at(current(kind), handle);
    return likely(shorten(id) == handle) ? (void *)id : unknown(handle);
}

// Datatypes and operations have too many predefined handles to compare with each. Their two highest and seven lowest bits differ.
#define PLACE(handle) (((uint32_t)(handle) << 2 | (uint32_t)(handle) >> 30) & 511)
#define PLACED(standard, peer) [PLACE(peer)] = {peer, (uint32_t)(uintptr_t)standard},
static const struct {
    int peer;
    uint32_t standard;
} placed_Datatype[512] = {EACH_Datatype(PLACED)}, placed_Op[512] = {EACH_Op(PLACED)};

#define IMPORT_PLACED(Kind, number)                                                    \
    static inline MPI_##Kind import_##Kind(int handle) {                               \
        if (likely(placed_##Kind[PLACE(handle)].peer == handle))                       \
            return (MPI_##Kind)(uintptr_t)placed_##Kind[PLACE(handle)].standard;       \
        return lengthen(number, handle);                                               \
    }

enum { PEER_COMPLETE_AT_ONCE = 0x6c000001 };
#undef EACH_Request
#define EACH_Request(X) X(COMPLETE_AT_ONCE, PEER_COMPLETE_AT_ONCE) X(MPI_REQUEST_NULL, PEER_MPI_REQUEST_NULL)

#define COMPARE(standard, peer) if (handle == peer) return standard;
#define IMPORT_COMPARED(Kind, number)                    \
    static inline MPI_##Kind import_##Kind(int handle) { \
        EACH_##Kind(COMPARE)                             \
        return lengthen(number, handle);                 \
    }

#define IMPORT_Datatype IMPORT_PLACED
#define IMPORT_Op IMPORT_PLACED
#define IMPORT_Comm IMPORT_COMPARED
#define IMPORT_Errhandler IMPORT_COMPARED
#define IMPORT_Group IMPORT_COMPARED
#define IMPORT_Info IMPORT_COMPARED
#define IMPORT_Message IMPORT_COMPARED
#define IMPORT_Request IMPORT_COMPARED
#define IMPORT_Session IMPORT_COMPARED
#define IMPORT_Win IMPORT_COMPARED

#define EXPORT_CASE(standard, peer) case (uintptr_t)standard: return peer;
#define CONVERT_HANDLE(Kind, Name, number)                                     \
    IMPORT_##Kind(Kind, number)                                                \
    static inline int export_##Kind(MPI_##Kind handle) {                       \
        if (!is_identifier(handle))                                            \
            switch ((uintptr_t)handle) { EACH_##Kind(EXPORT_CASE) }            \
        return shorten((uintptr_t)handle);                                     \
    }                                                                          \
    static inline int to_fortran_##Kind(int handle) { return handle; }         \
    static inline int from_fortran_##Kind(int handle) { return handle; }
EACH_KIND_BUT_FILE(CONVERT_HANDLE)

// No handle is an address, so one that holds anything does no harm.
#define import_ignorable_Comm import_Comm
#define import_ignorable_Datatype import_Datatype
#define import_ignorable_Info import_Info
#define import_ignorable_Op import_Op

static inline void import_requests(const int *peer, MPI_Request *standard, MPI_Count count) {
    struct table table = current(KIND_Request);
    for (MPI_Count i = 0; i < count; i++) {
        uint64_t id;
        if (peer[i] == PEER_COMPLETE_AT_ONCE) standard[i] = COMPLETE_AT_ONCE;
        else if (likely(shorten(id = stamp_at(table, peer[i])) == peer[i])) standard[i] = (MPI_Request)id;
        else standard[i] = peer[i] == PEER_MPI_REQUEST_NULL ? MPI_REQUEST_NULL : unknown(peer[i]);
    }
}

static inline MPI_File import_File(Peer_File file) { return file ? file : MPI_FILE_NULL; }
static inline Peer_File export_File(MPI_File file) { return file == MPI_FILE_NULL ? NULL : file; }
static inline int to_fortran_File(Peer_File file) { return file ? core.MPI_File_toint(file) : 0; }
static inline Peer_File from_fortran_File(int file) { return file ? core.MPI_File_fromint(file) : NULL; }

typedef struct {
    uint32_t bytes_low, bytes_high_and_cancelled;
    int MPI_SOURCE, MPI_TAG, MPI_ERROR;
} Peer_Status;

static inline void import_private_fields(const Peer_Status *status, int *fields) {
    fields[BYTES_LOW] = (int)status->bytes_low;
    fields[BYTES_HIGH] = (int)(status->bytes_high_and_cancelled >> 1);
    fields[CANCELLED] = status->bytes_high_and_cancelled & 1;
}

static inline void export_private_fields(const int *fields, Peer_Status *status) {
    status->bytes_low = (uint32_t)fields[BYTES_LOW];
    status->bytes_high_and_cancelled = (uint32_t)fields[BYTES_HIGH] << 1 | (uint32_t)fields[CANCELLED];
}

// The address 1 means nothing to MPICH, and some languages give it to an empty array.
static inline void *import_buffer(const void *buffer) {
    if (likely((uintptr_t)buffer + 2 > 4)) return (void *)buffer;
    if ((intptr_t)buffer == PEER_MPI_IN_PLACE) return MPI_IN_PLACE;
    return (intptr_t)buffer == PEER_MPI_BUFFER_AUTOMATIC ? MPI_BUFFER_AUTOMATIC : MPI_BOTTOM;
}

static inline void export_buffer(void **buffer) {
    if (*buffer == MPI_BUFFER_AUTOMATIC) *buffer = (void *)PEER_MPI_BUFFER_AUTOMATIC;
}

// A program reads these from variables, which `mpich.c` gives the standard ABI's values.
#define import_weights(weights) weights
#define import_variable(handle) handle

// From `MPIX_ERR_PROC_FAILED` to `MPIX_ERR_TIMEOUT`.
enum { PEER_FIRST_EXTENSION_CLASS = 101, PEER_LAST_EXTENSION_CLASS = 107 };

#define PEER_NAME "MPICH"
#define PEER_VERSION 5, 0
