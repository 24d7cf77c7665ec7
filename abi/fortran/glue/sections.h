/* Array sections that are not contiguous. A call must act as if the section's elements lay side by side.
 *
 * Where a buffer has a count and a datatype of its own, and each item lies within one run of the section, a new datatype
 * describes the section in place. Otherwise the call gets a copy. That of a request is kept until a Fortran call sees
 * the request complete. A call that completes without a request cannot take a copy, and refuses the section. */

/* What a call allows for one of its buffers. */
enum { DESCRIBE = 1, COPY_IN = 2, COPY_OUT = 4, ONE_ITEM = 8 };

typedef struct Copy {
    struct Copy *next;
    Shape shape;
    /* Null unless the call writes: the bytes as they were, so that only those which it has changed go back. Other
     * requests, or the program, may meanwhile write those parts of the section that its datatype leaves out. */
    char *before;
    _Alignas(max_align_t) char bytes[];
} Copy;

typedef enum { BLOCKING, NONBLOCKING, PERSISTENT } Form;

/* What one call has made for its sections. */
typedef struct {
    Form form;
    int code;
    Copy *copies;
    int described;
    MPI_Fint datatypes[3];
} Sections;

static Refusal too_short = {MPI_ERR_COUNT, "the array section has fewer elements than the count and the datatype need"};
static Refusal not_contiguous = {MPI_ERR_BUFFER, "this call needs a contiguous array, not a section with gaps"};
static Refusal not_described = {MPI_ERR_BUFFER,
                                "an item of the datatype, or a partition, straddles a gap of the array section; this "
                                "call cannot use a copy, so pass a contiguous array"};
static Refusal still_copied = {MPI_ERR_REQUEST,
                               "this request works on a copy of an array section; complete it before it is freed"};

typedef enum { GATHER, SCATTER } Direction;

static void move_runs(Copy *copy, Direction direction) {
    const Shape *shape = &copy->shape;
    ptrdiff_t index[MAX_RANK] = {0};
    char *at = shape->base;
    for (size_t done = 0; done < shape->bytes; done += shape->run) {
        char *bytes = copy->bytes + done;
        if (direction == GATHER) {
            memcpy(bytes, at, shape->run);
        } else if (memcmp(bytes, copy->before + done, shape->run)) {
            for (size_t i = 0; i < shape->run; i++)
                if (bytes[i] != copy->before[done + i]) at[i] = bytes[i];
        }
        for (int loop = 0; loop < shape->depth; loop++) {
            at += shape->loops[loop].step;
            if (++index[loop] < shape->loops[loop].count) break;
            at -= shape->loops[loop].step * index[loop];
            index[loop] = 0;
        }
    }
    if (direction == GATHER && copy->before) memcpy(copy->before, copy->bytes, shape->bytes);
}

static void copy_back(Copy *copy) {
    for (; copy; copy = copy->next)
        if (copy->before) move_runs(copy, SCATTER);
}

static void free_copies(Copy *copy) {
    for (Copy *next; copy; copy = next) next = copy->next, free(copy);
}

/* A section as datatypes. `units[i]` is the body of loop `i`, and holds `items[i]` items. The first is one run. */
typedef struct {
    MPI_Datatype units[MAX_RANK];
    MPI_Count items[MAX_RANK];
} Units;

/* Makes the datatype of a section's first `count` items: some passes of each loop, from the outermost in. */
static int describe_items(const Shape *shape, const Units *units, MPI_Count count, MPI_Datatype item,
                          MPI_Datatype *made) {
    MPI_Datatype parts[MAX_RANK + 1];
    MPI_Count lengths[MAX_RANK + 1], places[MAX_RANK + 1], at = 0;
    int code = MPI_SUCCESS, used = 0;
    for (int loop = shape->depth - 1; loop >= 0 && !code; loop--) {
        MPI_Count passes = count / units->items[loop], step = shape->loops[loop].step;
        if (passes == 0) continue;
        code = PMPI_Type_create_hvector_c(passes, 1, step, units->units[loop], &parts[used]);
        if (!code) lengths[used] = 1, places[used++] = at;
        at += passes * step, count -= passes * units->items[loop];
    }
    parts[used] = item, lengths[used] = count, places[used] = at;
    if (!code) code = PMPI_Type_create_struct_c(used + (count > 0), lengths, places, parts, made);
    while (used > 0) PMPI_Type_free(&parts[--used]);
    return code;
}

/* Makes the datatype of one of `blocks` blocks of `count` items. Returns false if there is none, or `*code` is set. */
static bool describe(const Shape *shape, MPI_Count blocks, MPI_Count count, MPI_Datatype item, MPI_Datatype *made,
                     int *code) {
    MPI_Aint lower, extent, true_lower, true_extent;
    *code = PMPI_Type_get_extent(item, &lower, &extent);
    if (*code || (*code = PMPI_Type_get_true_extent(item, &true_lower, &true_extent))) return false;
    if (extent <= 0 || true_lower < 0) return false;
    MPI_Count room = shape->bytes - (true_lower + true_extent);
    if (room < 0 || count > (room / extent + 1) / blocks) *code = code_of(&too_short);
    if (*code || shape->run % extent || true_lower + true_extent > extent) return false;

    Units units = {.items = {shape->run / extent}};
    int last = shape->depth - 1, ready = 0;
    for (int loop = 0; loop < last; loop++) units.items[loop + 1] = units.items[loop] * shape->loops[loop].count;
    /* Blocks are alike only if each is some whole passes of the outermost loop. */
    if (blocks > 1 && count % units.items[last]) return false;
    *code = PMPI_Type_contiguous_c(units.items[0], item, &units.units[0]);
    while (!*code && ready++ < last)
        *code = PMPI_Type_create_hvector_c(shape->loops[ready - 1].count, 1, shape->loops[ready - 1].step,
                                           units.units[ready - 1], &units.units[ready]);
    if (!*code) *code = describe_items(shape, &units, count, item, made);
    while (ready > 0) PMPI_Type_free(&units.units[--ready]);
    if (!*code && blocks > 1) {
        MPI_Datatype block = *made;
        *code = PMPI_Type_create_resized(block, 0, count / units.items[last] * shape->loops[last].step, made);
        PMPI_Type_free(&block);
    }
    return !*code && !(*code = PMPI_Type_commit(made));
}

/* Returns the address to pass for a buffer. If it replaces `*datatype`, the count to pass is 1: see `is_described`. */
SHARED void *section_in(Sections *sections, const void *descriptor, int allowed, MPI_Count blocks, MPI_Count count,
                        MPI_Fint **datatype) {
    Shape shape;
    read_shape(&shape, descriptor);
    if (shape.depth == 0 || sections->code) return shape.base;
    if (allowed & ONE_ITEM) {
        MPI_Aint lower, extent;
        sections->code = PMPI_Type_get_extent(Datatype_in(**datatype), &lower, &extent);
        if (sections->code || extent <= (MPI_Aint)shape.run) return shape.base;
    }
    if (allowed & DESCRIBE) {
        /* Nothing is moved, or the call refuses the count. */
        if (count <= 0 || blocks <= 0) return shape.base;
        MPI_Datatype made;
        if (describe(&shape, blocks, count, Datatype_in(**datatype), &made, &sections->code)) {
            *datatype = &sections->datatypes[sections->described++];
            **datatype = Datatype_out(made);
            return shape.base;
        }
    }
    if (!sections->code && !(allowed & COPY_IN)) sections->code = code_of(allowed ? &not_described : &not_contiguous);
    if (sections->code) return shape.base;

    bool is_written = allowed & COPY_OUT;
    Copy *copy = allocate(1, sizeof *copy + (1 + is_written) * shape.bytes);
    *copy = (Copy){sections->copies, shape, is_written ? copy->bytes + shape.bytes : NULL};
    move_runs(sections->copies = copy, GATHER);
    return copy->bytes;
}

static inline bool is_described(const Sections *sections, const MPI_Fint *datatype) {
    return (uintptr_t)datatype - (uintptr_t)sections->datatypes < sizeof sections->datatypes;
}

static union { MPI_Count wide; MPI_Fint narrow; } one = {1};

/* A request that works on copies. */
typedef struct Staged {
    struct Staged *next;
    MPI_Fint request;
    Form form;
    bool is_active;
    Copy *copies;
    /* While a call has the request: where the program keeps its handle. */
    const MPI_Fint *variable;
} Staged;

static pthread_mutex_t staged_lock = PTHREAD_MUTEX_INITIALIZER;
/* A thread that is handed a request is thereby ordered after its entry was made, so it may look without the lock. */
static Staged *_Atomic all_staged;

static void put_staged(Staged *staged) {
    pthread_mutex_lock(&staged_lock);
    staged->next = all_staged;
    all_staged = staged;
    pthread_mutex_unlock(&staged_lock);
}

SHARED Staged *find_staged(const MPI_Fint *requests, int count) {
    Staged *taken = NULL, *kept = NULL;
    pthread_mutex_lock(&staged_lock);
    for (Staged *staged = all_staged, *next; staged; staged = next) {
        int i = 0;
        while (i < count && requests[i] != staged->request) i++;
        Staged **list = i < count ? &taken : &kept;
        staged->variable = requests + i;
        next = staged->next, staged->next = *list, *list = staged;
    }
    all_staged = kept;
    pthread_mutex_unlock(&staged_lock);
    return taken;
}

/* Takes the entries of these requests for the length of a call, which then gives them to `settle`. */
static inline Staged *take_staged(const MPI_Fint *requests, int count) {
    return atomic_load_explicit(&all_staged, memory_order_relaxed) ? find_staged(requests, count) : NULL;
}

/* Copies back for each request that is complete. `may_be_complete` says that the call leaves such a request in place. */
SHARED void settle(Staged *staged, bool may_be_complete) {
    for (Staged *next; staged; staged = next) {
        next = staged->next;
        int is_freed = *staged->variable != staged->request, is_complete = is_freed;
        if (!is_freed && staged->is_active && (may_be_complete || staged->form == PERSISTENT))
            PMPI_Request_get_status(Request_in(staged->request), &is_complete, (MPI_Status *)MPI_STATUS_IGNORE);
        if (is_complete && staged->is_active) copy_back(staged->copies), staged->is_active = false;
        if (is_freed) free_copies(staged->copies), free(staged);
        else put_staged(staged);
    }
}

/* Copies in for persistent requests that are about to start. */
SHARED void restart(Staged *staged) {
    for (Staged *next; staged; staged = next) {
        next = staged->next;
        for (Copy *copy = staged->copies; copy && !staged->is_active; copy = copy->next) move_runs(copy, GATHER);
        staged->is_active |= staged->form == PERSISTENT;
        put_staged(staged);
    }
}

static void f_request_free(MPI_Fint *request, MPI_Fint *ierror) {
    settle(take_staged(request, 1), true);
    Staged *staged = take_staged(request, 1);
    MPI_Request handle = Request_in(*request);
    int code;
    if (staged && staged->is_active) PMPI_Comm_call_errhandler(Comm_in(MPI_COMM_SELF), code = code_of(&still_copied));
    else code = PMPI_Request_free(&handle);
    if (code == MPI_SUCCESS) *request = MPI_REQUEST_NULL;
    settle(staged, false);
    give(ierror, code);
}

/* Ends a call. `request` is null if it makes none. */
SHARED void sections_out(Sections *sections, const MPI_Fint *request, MPI_Fint *ierror) {
    for (int i = 0; i < sections->described; i++) {
        MPI_Datatype made = Datatype_in(sections->datatypes[i]);
        PMPI_Type_free(&made);
    }
    if (request && sections->copies && sections->code == MPI_SUCCESS) {
        /* C code may have freed an earlier request with this number. */
        Staged *staged = take_staged(request, 1);
        if (staged) free_copies(staged->copies);
        else staged = allocate(1, sizeof *staged);
        *staged = (Staged){NULL, *request, sections->form, sections->form == NONBLOCKING, sections->copies, NULL};
        put_staged(staged);
    } else {
        if (!request) copy_back(sections->copies);
        free_copies(sections->copies);
    }
    give(ierror, sections->code);
}
