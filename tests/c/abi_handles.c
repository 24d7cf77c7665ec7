// ranks: 1
// A handle that is freed, invented or of another kind is an error of its kind's class.
#include <pthread.h>
#include <stdint.h>

#include "abi.h"

static const uintptr_t invented[] = {0, 1, 2, 4095, 4096, 0xdeadbeef, 1ul << 26, 0x7ffdeadbeef0, -1ul, -2ul};
static int number, flag;
static MPI_Request request;

static void add(void *in, void *inout, int *length, MPI_Datatype *type) {}
static void hear(MPI_Comm *comm, int *code, ...) {}

// `make` sets `handle`, `use` reads it, and `end` frees it.
#define CHECK_KIND(Type, Prefix, class, make, use, end)                                         \
    do {                                                                                        \
        Type handle, freed, live;                                                               \
        make, freed = handle, end;                                                              \
        handle = freed, REFUSED(class, use), REFUSED(class, end);                               \
        /* New objects reuse the slot, and do not answer to the old handle. */                  \
        for (int lap = 0; lap < 300; lap++) {                                                   \
            make, live = handle;                                                                \
            int integer = Prefix##_toint(live);                                                 \
            EXPECT(live != freed && integer >= 4096 && Prefix##_fromint(integer) == live);      \
            handle = freed, REFUSED(class, use);                                                \
            handle = live, end;                                                                 \
            handle = Prefix##_fromint(integer), REFUSED(class, use);                            \
        }                                                                                       \
        for (size_t i = 0; i < sizeof invented / sizeof *invented; i++) {                       \
            handle = (Type)invented[i], REFUSED(class, use), REFUSED(class, end);               \
            handle = Prefix##_fromint(Prefix##_toint((Type)invented[i])), REFUSED(class, use);  \
            handle = Prefix##_fromint((int)invented[i]), REFUSED(class, use);                   \
        }                                                                                       \
        handle = (Type)&number, REFUSED(class, use), REFUSED(class, end);                       \
        handle = (Type)(class == MPI_ERR_INFO ? (void *)group : (void *)info);                  \
        REFUSED(class, use), REFUSED(class, end);                                               \
    } while (0)

static void every_kind_refuses_them(void) {
    MPI_Group group;
    MPI_Info info;
    void *base;
    MPI_Comm_group(WORLD, &group), MPI_Info_create(&info);
    CHECK_KIND(MPI_Comm, MPI_Comm, MPI_ERR_COMM, MPI_Comm_dup(WORLD, &handle),
               MPI_Send(&number, 1, MPI_INT, 0, 0, handle), MPI_Comm_free(&handle));
    CHECK_KIND(MPI_Datatype, MPI_Type, MPI_ERR_TYPE, MPI_Type_dup(MPI_INT, &handle),
               MPI_Bcast(&number, 1, handle, 0, WORLD), MPI_Type_free(&handle));
    CHECK_KIND(MPI_Errhandler, MPI_Errhandler, MPI_ERR_ERRHANDLER, MPI_Comm_create_errhandler(hear, &handle),
               MPI_Comm_set_errhandler(WORLD, handle), MPI_Errhandler_free(&handle));
    CHECK_KIND(MPI_Group, MPI_Group, MPI_ERR_GROUP, MPI_Comm_group(WORLD, &handle), MPI_Group_size(handle, &number),
               MPI_Group_free(&handle));
    CHECK_KIND(MPI_Info, MPI_Info, MPI_ERR_INFO, MPI_Info_create(&handle), MPI_Comm_set_info(WORLD, handle),
               MPI_Info_free(&handle));
    CHECK_KIND(MPI_Message, MPI_Message, MPI_ERR_REQUEST,
               (MPI_Send(&flag, 1, MPI_INT, 0, 0, WORLD), MPI_Mprobe(0, 0, WORLD, &handle, MPI_STATUS_IGNORE)),
               MPI_Imrecv(&number, 1, MPI_INT, &handle, &request),
               MPI_Mrecv(&number, 1, MPI_INT, &handle, MPI_STATUS_IGNORE));
    CHECK_KIND(MPI_Op, MPI_Op, MPI_ERR_OP, MPI_Op_create(add, 1, &handle),
               MPI_Allreduce(&flag, &number, 1, MPI_INT, handle, WORLD), MPI_Op_free(&handle));
    CHECK_KIND(MPI_Session, MPI_Session, MPI_ERR_SESSION, MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &handle),
               MPI_Session_get_num_psets(handle, MPI_INFO_NULL, &number), MPI_Session_finalize(&handle));
    CHECK_KIND(MPI_Win, MPI_Win, MPI_ERR_WIN, MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &handle),
               MPI_Put(&number, 1, MPI_INT, 0, 0, 1, MPI_INT, handle), MPI_Win_free(&handle));
    CHECK_KIND(MPI_Request, MPI_Request, MPI_ERR_REQUEST,
               MPI_Psend_init(&flag, 1, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &handle),
               MPI_Pready(0, handle), MPI_Request_free(&handle));
    CHECK_KIND(MPI_Request, MPI_Request, MPI_ERR_REQUEST,
               (MPI_Irecv(&number, 1, MPI_INT, 0, 0, WORLD, &handle), MPI_Send(&flag, 1, MPI_INT, 0, 0, WORLD)),
               MPI_Waitall(1, &handle, MPI_STATUSES_IGNORE), MPI_Wait(&handle, MPI_STATUS_IGNORE));
    MPI_Group_free(&group), MPI_Info_free(&info);
}

// The library keeps these objects after the program has freed them.
static void a_freed_object_that_is_still_in_use_cannot_be_freed_again(void) {
    MPI_Request copy;
    int received = 0;
    MPI_Irecv(&received, 1, MPI_INT, 0, 1, WORLD, &request), copy = request, MPI_Request_free(&request);
    REFUSED(MPI_ERR_REQUEST, MPI_Wait(&copy, MPI_STATUS_IGNORE)), REFUSED(MPI_ERR_REQUEST, MPI_Request_free(&copy));
    MPI_Ssend(&(int){7}, 1, MPI_INT, 0, 1, WORLD), EXPECT(received == 7);

    MPI_Grequest_start(NULL, NULL, NULL, NULL, &request), copy = request, MPI_Request_free(&request);
    REFUSED(MPI_ERR_REQUEST, MPI_Wait(&copy, MPI_STATUS_IGNORE)), REFUSED(MPI_ERR_REQUEST, MPI_Request_free(&copy));
    EXPECT(MPI_Grequest_complete(copy) == MPI_SUCCESS), REFUSED(MPI_ERR_REQUEST, MPI_Grequest_complete(copy));

    MPI_Comm comm;
    MPI_Errhandler handler, same;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_create_errhandler(hear, &handler), MPI_Comm_set_errhandler(comm, handler);
    same = handler, MPI_Errhandler_free(&handler), REFUSED(MPI_ERR_ERRHANDLER, MPI_Errhandler_free(&same));
    MPI_Comm_get_errhandler(comm, &handler), EXPECT(handler == same), MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}

static void a_request_that_is_twice_in_an_array_is_completed_once(void) {
    MPI_Request twice[2];
    MPI_Status statuses[2];
    MPI_Irecv(&number, 1, MPI_INT, 0, 2, WORLD, twice), twice[1] = twice[0], MPI_Send(&flag, 1, MPI_INT, 0, 2, WORLD);
    REFUSED(MPI_ERR_IN_STATUS, MPI_Waitall(2, twice, statuses));
    EXPECT(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_REQUEST);
}

static void *make_and_free_many(void *unused) {
    enum { COUNT = 1000 };
    MPI_Request requests[COUNT];
    for (int i = 0; i < COUNT; i++) MPI_Grequest_start(NULL, NULL, NULL, NULL, requests + i);
    for (int i = 0; i < COUNT; i++) EXPECT(MPI_Grequest_complete(requests[i]) == MPI_SUCCESS);
    EXPECT(MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE) == MPI_SUCCESS);
    return NULL;
}

static void threads_grow_one_table_together(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(threads + i, NULL, make_and_free_many, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void fortran_forms(void) {
    MPI_Comm comm;
    MPI_Fint integers[MPI_F_STATUS_SIZE];
    MPI_F08_status derived;
    MPI_Status status = {.MPI_TAG = 7}, back;
    MPI_Comm_dup(WORLD, &comm);
    EXPECT(MPI_Comm_c2f(comm) == MPI_Comm_toint(comm) && MPI_Comm_f2c(MPI_Comm_c2f(comm)) == comm);
    EXPECT(MPI_Type_f2c(MPI_Type_c2f(MPI_INT)) == MPI_INT);
    MPI_Comm_free(&comm), MPI_Status_set_elements(&status, MPI_INT, 3);
    MPI_Status_c2f(&status, integers), MPI_Status_f2f08(integers, &derived), MPI_Status_f082c(&derived, &back);
    EXPECT(integers[MPI_F_TAG] == 7 && back.MPI_TAG == 7 && count_of(&back, MPI_INT) == 3);
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE), return_errors(1);
    every_kind_refuses_them();
    a_freed_object_that_is_still_in_use_cannot_be_freed_again();
    a_request_that_is_twice_in_an_array_is_completed_once();
    threads_grow_one_table_together();
    fortran_forms();
    return end();
}
