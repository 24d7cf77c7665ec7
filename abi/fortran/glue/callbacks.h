/* Calls Fortran's procedures from C. An adapter `call_TYPE` takes the procedure, and then the arguments of the C type.
 *
 * Extra state is an integer in Fortran, and travels as the value of C's pointer. */

static void call_UserFunction(void (*function)(void *, void *, void *, MPI_Fint *), void *in, void *inout, void *length,
                              MPI_Datatype *datatype) {
    MPI_Fint handle = Datatype_out(*datatype);
    function(in, inout, length, &handle);
}

#define call_UserFunctionC call_UserFunction

#define ERRHANDLER(Kind)                                                                                               \
    static void call_##Kind##ErrhandlerFunction(void (*function)(MPI_Fint *, MPI_Fint *), MPI_##Kind *object,          \
                                                int *code) {                                                           \
        MPI_Fint handle = Kind##_out(*object);                                                                         \
        function(&handle, code);                                                                                       \
    }

ERRHANDLER(Comm)
ERRHANDLER(File)
ERRHANDLER(Session)
ERRHANDLER(Win)

static int call_DatarepExtentFunction(void (*function)(MPI_Fint *, MPI_Aint *, MPI_Aint *, MPI_Fint *),
                                      MPI_Datatype datatype, MPI_Aint *extent, MPI_Aint state) {
    MPI_Fint handle = Datatype_out(datatype), code = MPI_SUCCESS;
    function(&handle, extent, &state, &code);
    return code;
}

#define CONVERSION(Type, Count)                                                                                        \
    SHARED int call_##Type(void (*function)(void *, MPI_Fint *, Count *, void *, MPI_Offset *, MPI_Aint *, int *),     \
                           void *user, MPI_Datatype datatype, Count count, void *file, MPI_Offset position,            \
                           MPI_Aint state) {                                                                           \
        MPI_Fint handle = Datatype_out(datatype), code = MPI_SUCCESS;                                                  \
        function(user, &handle, &count, file, &position, &state, &code);                                               \
        return code;                                                                                                   \
    }

CONVERSION(DatarepConversionFunction, int)
CONVERSION(DatarepConversionFunctionC, MPI_Count)

/* MPI_CONVERSION_FN_NULL is known by its address, and never called. */
static void conversion_fn_null(void) {}
static void *conversion_in(void *function);

/* A generalized request. Its procedures get a copy of the extra state, since the program may have passed an expression.
 * A change that they make also goes to the program's variable, which programs written for other libraries expect. */
typedef struct {
    void (*query)(MPI_Aint *, MPI_Fint *, MPI_Fint *);
    void (*free)(MPI_Aint *, MPI_Fint *);
    void (*cancel)(MPI_Aint *, MPI_Fint *, MPI_Fint *);
    MPI_Aint state, *variable;
} Generalized;

static void keep_state(Generalized *request, MPI_Aint state) {
    if (state != request->state) *request->variable = request->state = state;
}

static int query_generalized(Generalized *request, MPI_Status *status) {
    MPI_Aint state = request->state;
    MPI_Fint code = MPI_SUCCESS;
    request->query(&state, status, &code);
    keep_state(request, state);
    return code;
}

static int free_generalized(Generalized *request) {
    MPI_Aint state = request->state;
    MPI_Fint code = MPI_SUCCESS;
    request->free(&state, &code);
    keep_state(request, state);
    free(request);
    return code;
}

static int cancel_generalized(Generalized *request, int complete) {
    MPI_Aint state = request->state;
    MPI_Fint code = MPI_SUCCESS;
    request->cancel(&state, &complete, &code);
    keep_state(request, state);
    return code;
}

static void f_grequest_start(void *query_fn, void *free_fn, void *cancel_fn, MPI_Aint *extra_state, MPI_Fint *request,
                             MPI_Fint *ierror) {
    Generalized *kept = allocate(1, sizeof *kept);
    *kept = (Generalized){query_fn, free_fn, cancel_fn, *extra_state, extra_state};
    MPI_Request made;
    int code = PMPI_Grequest_start(query_generalized, free_generalized, cancel_generalized, kept, &made);
    if (code) free(kept);
    else *request = Request_out(made);
    give(ierror, code);
}
