/* The calls whose Fortran form does not follow from their C form, and those that only Fortran has. */

static void f_init(MPI_Fint *ierror) { give(ierror, PMPI_Init(NULL, NULL)); }

static void f_init_thread(MPI_Fint *required, MPI_Fint *provided, MPI_Fint *ierror) {
    give(ierror, PMPI_Init_thread(NULL, NULL, *required, provided));
}

static void f_info_create_env(MPI_Fint *info, MPI_Fint *ierror) {
    MPI_Info made;
    int code = PMPI_Info_create_env(0, NULL, &made);
    if (code == MPI_SUCCESS) *info = Info_out(made);
    give(ierror, code);
}

static void f_pcontrol(MPI_Fint *level) { PMPI_Pcontrol(*level); }

/* The room that a call may use of a string: as much as the program names, if the string has it. */
static int room_in(MPI_Fint named, size_t length) { return named > 0 && (size_t)named > length ? (int)length : named; }

static void f_info_get(MPI_Fint *info, char *key, MPI_Fint *valuelen, char *value, MPI_Fint *flag, MPI_Fint *ierror,
                       size_t key_length, size_t value_length) {
    char *name = text_in(key, key_length), *text = allocate(value_length + 1, 1);
    int code = PMPI_Info_get(Info_in(*info), name, room_in(*valuelen, value_length), text, flag);
    if (code == MPI_SUCCESS && *flag) text_out(value, value_length, text);
    free(name), free(text);
    give(ierror, code);
}

/* In the next two calls C's lengths count the terminator, and a length of 0 only asks for the length. */

static void f_info_get_string(MPI_Fint *info, char *key, MPI_Fint *buflen, char *value, MPI_Fint *flag,
                              MPI_Fint *ierror, size_t key_length, size_t value_length) {
    char *name = text_in(key, key_length), *text = allocate(value_length + 1, 1);
    int room = room_in(*buflen, value_length) + (*buflen > 0);
    int code = PMPI_Info_get_string(Info_in(*info), name, &room, text, flag);
    if (code == MPI_SUCCESS && *flag) {
        if (*buflen > 0) text_out(value, value_length, text);
        *buflen = room - 1;
    }
    free(name), free(text);
    give(ierror, code);
}

static void f_session_get_nth_pset(MPI_Fint *session, MPI_Fint *info, MPI_Fint *n, MPI_Fint *pset_len, char *pset_name,
                                   MPI_Fint *ierror, size_t name_length) {
    char *text = allocate(name_length + 1, 1);
    int room = room_in(*pset_len, name_length) + (*pset_len > 0);
    int code = PMPI_Session_get_nth_pset(Session_in(*session), Info_in(*info), *n, &room, text);
    if (code == MPI_SUCCESS) {
        if (*pset_len > 0) text_out(pset_name, name_length, text);
        *pset_len = room - 1;
    }
    free(text);
    give(ierror, code);
}

/* Only the root's commands and arguments may be read. */
static bool is_root(MPI_Fint root, MPI_Fint comm) {
    int rank;
    return PMPI_Comm_rank(Comm_in(comm), &rank) == MPI_SUCCESS && rank == root;
}

/* A list that ends in null, of `count` strings that lie `step` bytes apart. */
static char **words_in(const char *words, size_t length, size_t step, size_t count) {
    char **list = allocate(count + 1, sizeof *list);
    for (size_t i = 0; i < count; i++) list[i] = text_in(words + i * step, length);
    return list;
}

/* The same, of the strings before the first blank one. */
static char **arguments_in(const char *words, size_t length, size_t step) {
    for (size_t count = 0;; count++) {
        size_t blanks = 0;
        while (blanks < length && words[count * step + blanks] == ' ') blanks++;
        if (blanks == length) return words_in(words, length, step, count);
    }
}

static void free_words(char **list) {
    for (char **word = list; word && *word; word++) free(*word);
    free(list);
}

static int *errcodes_in(MPI_Fint *at) { return is_errcodes_ignore(at) ? (int *)MPI_ERRCODES_IGNORE : at; }

static void f_comm_spawn(char *command, char *argv, MPI_Fint *maxprocs, MPI_Fint *info, MPI_Fint *root, MPI_Fint *comm,
                         MPI_Fint *intercomm, MPI_Fint *errcodes, MPI_Fint *ierror, size_t command_length,
                         size_t argv_length) {
    bool reads = is_root(*root, *comm);
    char *program = text_in(command, reads ? command_length : 0);
    char **arguments = reads && !is_argv_null(argv) ? arguments_in(argv, argv_length, argv_length) : NULL;
    MPI_Comm made;
    int code = PMPI_Comm_spawn(program, arguments, *maxprocs, Info_in(reads ? *info : MPI_INFO_NULL), *root,
                               Comm_in(*comm), &made, errcodes_in(errcodes));
    *intercomm = code ? MPI_COMM_NULL : Comm_out(made);
    free(program), free_words(arguments);
    give(ierror, code);
}

static void f_comm_spawn_multiple(MPI_Fint *count, char *commands, char *argv, MPI_Fint *maxprocs, MPI_Fint *info,
                                  MPI_Fint *root, MPI_Fint *comm, MPI_Fint *intercomm, MPI_Fint *errcodes,
                                  MPI_Fint *ierror, size_t command_length, size_t argv_length) {
    size_t read = is_root(*root, *comm) && *count > 0 ? *count : 0;
    char **programs = words_in(commands, command_length, command_length, read);
    char ***arguments = is_argvs_null(argv) ? NULL : allocate(read, sizeof *arguments);
    /* The arguments of a command are a row of the array. */
    for (size_t i = 0; arguments && i < read; i++)
        arguments[i] = arguments_in(argv + i * argv_length, argv_length, read * argv_length);
    InfoArray infos;
    MPI_Comm made;
    int code = PMPI_Comm_spawn_multiple(*count, programs, arguments, maxprocs,
                                        Info_array_in(&infos, info, read), *root, Comm_in(*comm), &made,
                                        errcodes_in(errcodes));
    *intercomm = code ? MPI_COMM_NULL : Comm_out(made);
    Info_array_out(&infos, NULL);
    for (size_t i = 0; arguments && i < read; i++) free_words(arguments[i]);
    free(arguments), free_words(programs);
    give(ierror, code);
}

/* Tells the C library of the kinds that the bindings are written for, unless other bindings have done so. */
static void describe_fortran(void) {
    static const char *const sizes[][2] = {{"mpi_logical_size", "4"}, {"mpi_integer_size", "4"},
                                           {"mpi_real_size", "4"},    {"mpi_double_precision_size", "8"}};
    static const char *const kinds[] = {"logical1", "logical2",  "logical4",  "logical8", "integer1", "integer2",
                                        "integer4", "integer8",  "integer16", "real4",    "real8",    "real16",
                                        "complex8", "complex16", "complex32", "double_complex"};
    MPI_Info info;
    if (PMPI_Abi_get_fortran_info(&info)) return;
    if (Info_out(info) == MPI_INFO_NULL) {
        if (PMPI_Info_create(&info)) return;
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) PMPI_Info_set(info, sizes[i][0], sizes[i][1]);
        for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
            char key[64];
            snprintf(key, sizeof key, "mpi_%s_supported", kinds[i]);
            PMPI_Info_set(info, key, "true");
        }
        PMPI_Abi_set_fortran_info(info);
    }
    PMPI_Info_free(&info);
    for (int size = 1, is_set; size <= 8; size *= 2) {
        int64_t yes = 1, no = 0;
        if (PMPI_Abi_get_fortran_booleans(size, &yes, &no, &is_set) == MPI_SUCCESS && !is_set)
            PMPI_Abi_set_fortran_booleans(size, &yes, &no);
    }
}

static pthread_once_t fortran_described = PTHREAD_ONCE_INIT;

static void f_abi_get_fortran_info(MPI_Fint *info, MPI_Fint *ierror) {
    pthread_once(&fortran_described, describe_fortran);
    MPI_Info made;
    int code = PMPI_Abi_get_fortran_info(&made);
    if (code == MPI_SUCCESS) *info = Info_out(made);
    give(ierror, code);
}

static void f_abi_get_fortran_booleans(MPI_Fint *size, void *yes, void *no, MPI_Fint *is_set, MPI_Fint *ierror) {
    pthread_once(&fortran_described, describe_fortran);
    give(ierror, PMPI_Abi_get_fortran_booleans(*size, yes, no, is_set));
}

/* The caller's compiler must assume that this changes the buffer, and that is all it is for. */
static void sync_reg(void *buffer) {}

static void copy_status(MPI_Fint *from, MPI_Fint *to, MPI_Fint *ierror) {
    memmove(to, from, MPI_F_STATUS_SIZE * sizeof *to);
    give(ierror, MPI_SUCCESS);
}

SHARED void size_of_element(void *descriptor, MPI_Fint *size, MPI_Fint *ierror) {
    *size = (MPI_Fint)element_of(descriptor);
    give(ierror, MPI_SUCCESS);
}

/* The other ABIs have a procedure of MPI_Sizeof for each type. */
#define SIZE_OF(bytes)                                                                                                 \
    SHARED void size_##bytes(void *variable, MPI_Fint *size, MPI_Fint *ierror) {                                       \
        *size = bytes;                                                                                                 \
        give(ierror, MPI_SUCCESS);                                                                                     \
    }

SIZE_OF(1)
SIZE_OF(2)
SIZE_OF(4)
SIZE_OF(8)
SIZE_OF(16)
SIZE_OF(32)

/* The operators == and /= of handles. */
static MPI_Fint are_same(MPI_Fint *a, MPI_Fint *b) { return *a == *b; }
static MPI_Fint are_different(MPI_Fint *a, MPI_Fint *b) { return *a != *b; }

/* What gfortran keeps of each derived type in the object of its module, for polymorphic variables. */
typedef struct {
    int32_t hash;
    size_t size;
    const void *extends, *initial;
    void (*copy)(const MPI_Fint *, MPI_Fint *);
    const void *finalize, *deallocate;
} TypeTable;

static void assign_handle(const MPI_Fint *from, MPI_Fint *to) { *to = *from; }
static void assign_pointer(const MPI_Fint *from, MPI_Fint *to) { memmove(to, from, sizeof(void *)); }
static void assign_status(const MPI_Fint *from, MPI_Fint *to) { memmove(to, from, MPI_F_STATUS_SIZE * sizeof *to); }
