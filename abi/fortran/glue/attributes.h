/* Attributes, which C and Fortran share (MPI 5.0, section 19.3.7).
 *
 * C reads an integer that Fortran has set through a pointer, so the C library holds the address of a cell with that
 * integer. Fortran reads an address that C has set as an integer. A cell is freed by the delete procedure of its key.
 * A key that C has made has none that could do so, and keeps one cell for each different value and object. */

typedef struct {
    /* It comes first, and C may read its low half as an `int`. */
    MPI_Aint value;
    /* The Fortran handle of the object, or COPY. */
    int64_t owner;
    int64_t keyval;
    size_t uses;
} Cell;

/* A copy procedure is not told of the new object. */
#define COPY INT64_MAX

static pthread_mutex_t cells_lock = PTHREAD_MUTEX_INITIALIZER;
static void *cells_by_contents, *cells_by_address;

static int compare_contents(const void *a, const void *b) { return memcmp(a, b, offsetof(Cell, uses)); }
static int compare_addresses(const void *a, const void *b) { return (a > b) - (a < b); }

static Cell *hold_cell(MPI_Aint value, int64_t owner, int keyval) {
    Cell wanted = {value, owner, keyval, 0};
    pthread_mutex_lock(&cells_lock);
    Cell **found = tfind(&wanted, &cells_by_contents, compare_contents);
    Cell *cell = found ? *found : memcpy(allocate(1, sizeof wanted), &wanted, sizeof wanted);
    if (!tsearch(cell, &cells_by_contents, compare_contents) || !tsearch(cell, &cells_by_address, compare_addresses)) {
        fputs("partita: there is no memory for a Fortran attribute\n", stderr);
        abort();
    }
    cell->uses++;
    pthread_mutex_unlock(&cells_lock);
    return cell;
}

/* Does nothing for an address that C has set, even that of another attribute's cell. */
static void release_cell(void *held, int64_t owner, int keyval) {
    Cell *cell = held;
    pthread_mutex_lock(&cells_lock);
    if (tfind(cell, &cells_by_address, compare_addresses) && cell->keyval == keyval &&
        (cell->owner == owner || cell->owner == COPY) && --cell->uses == 0) {
        tdelete(cell, &cells_by_contents, compare_contents);
        tdelete(cell, &cells_by_address, compare_addresses);
        free(cell);
    }
    pthread_mutex_unlock(&cells_lock);
}

/* Gives Fortran's view of what the C library holds, and says whether that is a cell. */
static bool read_held(void *held, MPI_Aint *value) {
    pthread_mutex_lock(&cells_lock);
    bool is_cell = tfind(held, &cells_by_address, compare_addresses);
    *value = is_cell ? ((Cell *)held)->value : (MPI_Aint)held;
    pthread_mutex_unlock(&cells_lock);
    return is_cell;
}

/* Whether this is the C key of a predefined attribute. */
static bool is_predefined(int keyval) {
    static const int keys[] = {MPI_TAG_UB,       MPI_IO,       MPI_HOST,          MPI_WTIME_IS_GLOBAL,   MPI_APPNUM,
                               MPI_LASTUSEDCODE, MPI_WIN_BASE, MPI_UNIVERSE_SIZE, MPI_WIN_CREATE_FLAVOR, MPI_WIN_SIZE,
                               MPI_WIN_MODEL,    MPI_WIN_DISP_UNIT};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (keys[i] == keyval) return true;
    return false;
}

static int keyval_in(int keyval) {
#if defined(MPICH_ABI)
    /* A predefined key is larger by one in Fortran. */
    if (keyval > 0 && is_predefined(keyval - 1)) return keyval - 1;
#endif
    return keyval;
}

static MPI_Aint attribute_out(int keyval, void *held) {
    MPI_Aint value;
    if (keyval == MPI_WIN_SIZE) return *(MPI_Aint *)held;
    if (keyval != MPI_WIN_BASE && is_predefined(keyval)) return *(int *)held;
    read_held(held, &value);
    return value;
}

typedef void CopyProcedure(MPI_Fint *, MPI_Fint *, void *state, void *in, void *out, MPI_Fint *flag, MPI_Fint *);
typedef void DeleteProcedure(MPI_Fint *, MPI_Fint *, void *value, void *state, MPI_Fint *);

/* The adapters and the calls for one kind of object. `Value` is the integer of its attributes. */
#define ATTRIBUTES(Kind, Value, Copy, Delete, f_set, f_get, c_set, c_get)                                              \
    static int call_##Copy(CopyProcedure *function, MPI_##Kind object, int keyval, MPI_Aint extra_state, void *held,   \
                           void **copy, int *flag) {                                                                   \
        MPI_Aint whole;                                                                                                \
        bool is_cell = read_held(held, &whole);                                                                        \
        Value state = extra_state, in = whole, out = 0;                                                                \
        MPI_Fint handle = Kind##_out(object), key = keyval, code = MPI_SUCCESS;                                        \
        function(&handle, &key, &state, &in, &out, flag, &code);                                                       \
        /* An address that is copied as it is stays an address. */                                                     \
        if (code == MPI_SUCCESS && *flag) *copy = !is_cell && out == in ? held : hold_cell(out, COPY, keyval);         \
        return code;                                                                                                   \
    }                                                                                                                  \
                                                                                                                       \
    static int call_##Delete(DeleteProcedure *function, MPI_##Kind object, int keyval, void *held,                     \
                             MPI_Aint extra_state) {                                                                   \
        Value state = extra_state, value = attribute_out(keyval, held);                                                \
        MPI_Fint owner = Kind##_out(object), handle = owner, key = keyval, code = MPI_SUCCESS;                         \
        function(&handle, &key, &value, &state, &code);                                                                \
        if (code == MPI_SUCCESS) release_cell(held, owner, keyval);                                                    \
        return code;                                                                                                   \
    }                                                                                                                  \
                                                                                                                       \
    static void f_set(MPI_Fint *object, MPI_Fint *keyval, Value *value, MPI_Fint *ierror) {                            \
        Cell *cell = hold_cell(*value, *object, *keyval);                                                              \
        int code = c_set(Kind##_in(*object), keyval_in(*keyval), cell);                                                \
        if (code) release_cell(cell, *object, *keyval);                                                                \
        give(ierror, code);                                                                                            \
    }                                                                                                                  \
                                                                                                                       \
    static void f_get(MPI_Fint *object, MPI_Fint *keyval, Value *value, MPI_Fint *flag, MPI_Fint *ierror) {            \
        void *held;                                                                                                    \
        int key = keyval_in(*keyval), code = c_get(Kind##_in(*object), key, &held, flag);                              \
        if (code == MPI_SUCCESS && *flag) *value = attribute_out(key, held);                                           \
        give(ierror, code);                                                                                            \
    }

ATTRIBUTES(Comm, MPI_Aint, CommCopyAttrFunction, CommDeleteAttrFunction, f_comm_set_attr, f_comm_get_attr,
           PMPI_Comm_set_attr, PMPI_Comm_get_attr)
ATTRIBUTES(Datatype, MPI_Aint, TypeCopyAttrFunction, TypeDeleteAttrFunction, f_type_set_attr, f_type_get_attr,
           PMPI_Type_set_attr, PMPI_Type_get_attr)
ATTRIBUTES(Win, MPI_Aint, WinCopyAttrFunction, WinDeleteAttrFunction, f_win_set_attr, f_win_get_attr, PMPI_Win_set_attr,
           PMPI_Win_get_attr)
ATTRIBUTES(Comm, MPI_Fint, CopyFunction, DeleteFunction, f_attr_put, f_attr_get, PMPI_Attr_put, PMPI_Attr_get)

/* The predefined procedures. */

static void null_copy_fn(void *object, void *keyval, void *state, void *in, void *out, MPI_Fint *flag, MPI_Fint *code) {
    *flag = false, *code = MPI_SUCCESS;
}

static void dup_fn(void *object, void *keyval, void *state, MPI_Aint *in, MPI_Aint *out, int *flag, MPI_Fint *code) {
    *out = *in, *flag = true, *code = MPI_SUCCESS;
}

static void narrow_dup_fn(void *object, void *keyval, void *state, int *in, int *out, int *flag, MPI_Fint *code) {
    *out = *in, *flag = true, *code = MPI_SUCCESS;
}

static void null_delete_fn(void *object, void *keyval, void *value, void *state, MPI_Fint *code) {
    *code = MPI_SUCCESS;
}
