// The conversions that are the same for both peers, given their constants.

// Marks a result that the call has not written.
#define UNWRITTEN INT_MIN

// Stands in for an argument that means nothing to the peer, and would mean something in the standard ABI.
#define INVALID (-32767)

#define IMPORT_VALUE(standard, peer) case peer: return standard;
#define EXPORT_VALUE(standard, peer) case standard: return peer;
#define REFUSE_VALUE(standard, peer) case standard: return INVALID;

// A value that is not in the set passes unchanged. `is_usual` is a quick test for most of those.
#define CONVERT_VALUES(Set, is_usual)                            \
    static inline int import_##Set(int value) {                  \
        if (likely(is_usual)) return value;                      \
        switch (value) { EACH_##Set(IMPORT_VALUE) }              \
        switch (value) { EACH_##Set(REFUSE_VALUE) }              \
        return value;                                            \
    }                                                            \
    static inline int export_##Set(int value) {                  \
        if (likely(is_usual)) return value;                      \
        switch (value) { EACH_##Set(EXPORT_VALUE) }              \
        return value;                                            \
    }
#define CONVERT_SET(Set) CONVERT_VALUES(Set, false)

CONVERT_VALUES(Rank, value >= 0) CONVERT_VALUES(Tag, value >= 0)
CONVERT_SET(Thread) CONVERT_SET(Comparison) CONVERT_SET(Topology) CONVERT_SET(SplitType) CONVERT_SET(Keyval)
CONVERT_SET(Order) CONVERT_SET(Distribution) CONVERT_SET(Combiner) CONVERT_SET(TypeClass)
CONVERT_SET(LockType) CONVERT_SET(Flavor) CONVERT_SET(Model) CONVERT_SET(Whence)
CONVERT_SET(Verbosity) CONVERT_SET(Bind) CONVERT_SET(Scope) CONVERT_SET(VariableClass)
CONVERT_SET(TCbSafety) CONVERT_SET(TSourceOrder)

// A bit that the peer does not know becomes one that the standard ABI does not.
#define IMPORT_BIT(standard, peer) | (bits & peer ? standard : 0)
#define EXPORT_BIT(standard, peer) | (bits & standard ? peer : 0)
#define PEER_BIT(standard, peer) | peer
#define CONVERT_BITS(Set)                                                                       \
    static inline int import_##Set(int bits) {                                                  \
        return (bits & ~(0 EACH_##Set(PEER_BIT)) ? 1 << 30 : 0) EACH_##Set(IMPORT_BIT);         \
    }                                                                                           \
    static inline int export_##Set(int bits) { return 0 EACH_##Set(EXPORT_BIT); }

CONVERT_BITS(Assertion) CONVERT_BITS(AccessMode)

// The standard ABI spends a valid block length on its default. `src/mpi/calls/datatypes.rs` takes this for that length.
#define LENGTH_OF_DEFAULT (INT_MIN + MPI_DISTRIBUTE_DFLT_DARG)

static inline int import_BlockLength(int length) {
    if (length == PEER_MPI_DISTRIBUTE_DFLT_DARG) return MPI_DISTRIBUTE_DFLT_DARG;
    return length == MPI_DISTRIBUTE_DFLT_DARG ? LENGTH_OF_DEFAULT : length;
}

static inline int export_BlockLength(int length) {
    if (length == MPI_DISTRIBUTE_DFLT_DARG) return PEER_MPI_DISTRIBUTE_DFLT_DARG;
    return length == LENGTH_OF_DEFAULT ? MPI_DISTRIBUTE_DFLT_DARG : length;
}

static inline MPI_Offset import_displacement(MPI_Offset bytes) {
    if (bytes == PEER_MPI_DISPLACEMENT_CURRENT) return MPI_DISPLACEMENT_CURRENT;
    return bytes == MPI_DISPLACEMENT_CURRENT ? INVALID : bytes;
}

// Codes that the program adds follow `MPI_ERR_LASTCODE` in each ABI. A callback may also return a smaller number that is no
// code at all. That is moved far below zero, and so comes back as it was.
static int import_Error(int code) {
    switch (code) { EACH_Error(IMPORT_VALUE) }
    if (code > PEER_MPI_ERR_LASTCODE) return (int)((unsigned)code - PEER_MPI_ERR_LASTCODE + MPI_ERR_LASTCODE);
    return code > 0 ? code + INT_MIN : code;
}

static __attribute__((cold, noinline)) int export_Error(int code) {
    switch (code) { EACH_Error(EXPORT_VALUE) }
    if (code > MPI_ERR_LASTCODE) return (int)((unsigned)code - MPI_ERR_LASTCODE + PEER_MPI_ERR_LASTCODE);
    if (code <= 0) return code > INT_MIN && code < INT_MIN + PEER_MPI_ERR_LASTCODE ? code - INT_MIN : code;
    // The peer lacks this class.
    if (code >= MPI_T_ERR_CANNOT_INIT) return PEER_MPI_T_ERR_INVALID;
    return code == MPI_ERR_ERRHANDLER ? PEER_MPI_ERR_ARG : PEER_MPI_ERR_OTHER;
}

static inline int export_code(int code) { return likely(code == MPI_SUCCESS) ? code : export_Error(code); }

// Statuses. Each peer's `MPI_STATUS_IGNORE` is 0 or 1.

static inline bool is_given(const Peer_Status *status) { return (uintptr_t)status > 1; }

// A call writes the error field, the others, both or neither.
static inline void blank(MPI_Status *status) { status->MPI_ERROR = status->MPI_internal[CANCELLED] = UNWRITTEN; }

// The error field is left alone, since most calls never set it. Only `MPI_Status_get_error` reads it.
static inline void import_Status(const Peer_Status *peer, MPI_Status *standard) {
    *standard = (MPI_Status){import_Rank(peer->MPI_SOURCE), import_Tag(peer->MPI_TAG), UNWRITTEN};
    import_private_fields(peer, standard->MPI_internal);
}

static inline void export_Status(const MPI_Status *standard, Peer_Status *peer) {
    if (standard->MPI_ERROR != UNWRITTEN) peer->MPI_ERROR = export_code(standard->MPI_ERROR);
    if (standard->MPI_internal[CANCELLED] == UNWRITTEN) return;
    peer->MPI_SOURCE = export_Rank(standard->MPI_SOURCE);
    peer->MPI_TAG = export_Tag(standard->MPI_TAG);
    export_private_fields(standard->MPI_internal, peer);
}

// Texts.

// Writes as much as fits, and gives its length.
static int export_text(char *peer, const char *standard, int room) {
    int length = (int)strnlen(standard, (size_t)room - 1);
    memcpy(peer, standard, (size_t)length);
    peer[length] = 0;
    return length;
}

static int export_port(char *peer, const char *standard, const char *twin) {
    if (standard[export_text(peer, standard, PEER_MPI_MAX_PORT_NAME)] == 0) return MPI_SUCCESS;
    return partita_raise(NULL, MPI_ERR_PORT, twin + 1, "the port's name is longer than this ABI's MPI_MAX_PORT_NAME");
}

// Arrays. A short copy is on the stack. The copy of a null array is null, and a negative length is left to the call to refuse.

enum { SHORT_ARRAY = 128 };

static inline void release(void **memory) {
    if (__builtin_expect(*memory != NULL, 0)) free(*memory);
}

static RARE int out_of_memory(const char *call) {
    return export_Error(partita_raise(NULL, MPI_ERR_NO_MEM, strchr(call, 'M'), "out of memory for a copy of an array"));
}

#define ARRAY(type, name, is_wanted, length)                                                        \
    MPI_Count name##_length = (is_wanted) ? (length) : 0;                                           \
    __attribute__((cleanup(release))) void *name##_heap = NULL;                                     \
    type name##_stack[SHORT_ARRAY], *name##_ = (is_wanted) ? name##_stack : NULL;                   \
    if (!likely(name##_length <= SHORT_ARRAY) && !(name##_ = name##_heap = allocate(name##_length, sizeof(type)))) \
        return out_of_memory(__func__);
#define FOR_EACH(name) for (MPI_Count i = 0; i < name##_length; i++)

static inline void *allocate(MPI_Count length, size_t size) { return reallocarray(NULL, (size_t)length, size); }

#define IMPORT_ARRAY(type, Set, name, length) ARRAY(type, name, name, length) FOR_EACH(name) name##_[i] = import_##Set(name[i]);
#define BLANK_ARRAY(type, name, length, unwritten) ARRAY(type, name, name, length) FOR_EACH(name) name##_[i] = unwritten;
#define EXPORT_ARRAY(Set, name, unwritten) FOR_EACH(name) if (name##_[i] != unwritten) name[i] = export_##Set(name##_[i]);
#define BLANK_STATUSES(name, length) ARRAY(MPI_Status, name, is_given(name), length) FOR_EACH(name) blank(&name##_[i]);
#define EXPORT_STATUSES(name) FOR_EACH(name) export_Status(&name##_[i], &name[i]);

#define IMPORT_REQUESTS(name, length) ARRAY(MPI_Request, name, name, length) import_requests(name, name##_, name##_length);

// A call changes a request in an array only to null.
static inline void export_requests(const MPI_Request *standard, Peer_Request *peer, MPI_Count count) {
#pragma GCC unroll 4
    for (MPI_Count i = 0; i < count; i++)
        if (standard[i] == MPI_REQUEST_NULL) peer[i] = export_Request(MPI_REQUEST_NULL);
}

// It is 0 if a count is negative, which the call refuses.
static inline MPI_Count sum(const int *counts, int length) {
    MPI_Count total = 0;
    for (int i = 0; counts && i < length; i++) {
        if (counts[i] < 0) return 0;
        total += counts[i];
    }
    return total;
}
