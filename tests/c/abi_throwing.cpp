// Exceptions from each kind of callback reach the caller, and leave the library usable. The callbacks call MPI.
#include <mpi.h>

#include <csetjmp>
#include <cstdio>
#include <cstdlib>

#define EXPECT(holds) ((holds) ? 0 : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #holds), std::_Exit(1), 0))
#define THROWS(call) EXPECT(thrown([&] { call; }) != 0)

static bool armed;
static int deleted, freed;
static std::jmp_buf landing;

template <class Call> static int thrown(Call call) {
    int code = 0;
    armed = true;
    try {
        call();
    } catch (int caught) {
        code = caught;
    }
    armed = false;
    return code;
}

static int maybe_throw() {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_SELF, &copy), MPI_Barrier(copy), MPI_Comm_free(&copy);
    if (armed) throw -1;
    return MPI_SUCCESS;
}

template <class Handle> static void handler(Handle *, int *code, ...) { throw *code; }
static void jumper(MPI_Comm *, int *code, ...) { std::longjmp(landing, *code); }

template <class Handle> static int copy(Handle, int, void *, void *value, void *out, int *flag) {
    *static_cast<void **>(out) = value, *flag = 1;
    return maybe_throw();
}
template <class Handle> static int erase(Handle, int, void *, void *) { return maybe_throw(), deleted++, MPI_SUCCESS; }

static void error_handlers(MPI_Comm comm, MPI_Win win) {
    MPI_Errhandler made;
    int pair[2] = {1, 2}, one, rank;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_create_errhandler(handler, &made), MPI_Comm_set_errhandler(comm, made), MPI_Errhandler_free(&made);
    EXPECT(thrown([&] { MPI_Send(pair, 1, MPI_INT, 99, 0, comm); }) == MPI_ERR_RANK);
    EXPECT(thrown([&] { MPI_Bcast(pair, -1, MPI_INT, 0, comm); }) == MPI_ERR_COUNT);
    EXPECT(thrown([&] { MPI_Comm_call_errhandler(comm, MPI_ERR_OTHER); }) == MPI_ERR_OTHER);

    MPI_Request requests[2];
    MPI_Irecv(&one, 1, MPI_INT, rank, 0, comm, &requests[0]), MPI_Isend(pair, 2, MPI_INT, rank, 0, comm, &requests[1]);
    EXPECT(thrown([&] { MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); }) == MPI_ERR_TRUNCATE);
    EXPECT(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);

    // A request keeps the handler of its communicator after that is freed.
    MPI_Comm freed;
    MPI_Comm_dup(comm, &freed), MPI_Irecv(&one, 1, MPI_INT, rank, 0, freed, requests);
    MPI_Send(pair, 2, MPI_INT, rank, 0, freed), MPI_Comm_free(&freed);
    EXPECT(thrown([&] { MPI_Wait(requests, MPI_STATUS_IGNORE); }) == MPI_ERR_TRUNCATE);

    MPI_Win_create_errhandler(handler, &made), MPI_Win_set_errhandler(win, made), MPI_Errhandler_free(&made);
    EXPECT(thrown([&] { MPI_Win_unlock(0, win); }) == MPI_ERR_RMA_SYNC);

    MPI_Comm_create_errhandler(jumper, &made), MPI_Comm_set_errhandler(comm, made), MPI_Errhandler_free(&made);
    static int jumps;
    if (setjmp(landing) != 0) jumps++;
    if (jumps < 3) MPI_Bsend(pair, 1, MPI_INT, 0, 0, comm);
    EXPECT(jumps == 3);
}

static void attributes(MPI_Comm comm, MPI_Win win) {
    int key, is_set;
    void *value;
    MPI_Comm twin;
    MPI_Comm_create_keyval(copy, erase, &key, nullptr), MPI_Comm_set_attr(comm, key, &deleted);
    THROWS(MPI_Comm_dup(comm, &twin));
    EXPECT(twin == MPI_COMM_NULL);
    THROWS(MPI_Comm_set_attr(comm, key, nullptr));
    THROWS(MPI_Comm_free(&comm));
    MPI_Comm_dup(comm, &twin), MPI_Comm_get_attr(twin, key, &value, &is_set);
    EXPECT(is_set && value == &deleted && deleted == 0);
    MPI_Comm_free(&twin), MPI_Comm_free(&comm), MPI_Comm_free_keyval(&key);

    MPI_Datatype type, other;
    MPI_Type_dup(MPI_INT, &type), MPI_Type_create_keyval(copy, erase, &key, nullptr), MPI_Type_set_attr(type, key, nullptr);
    THROWS(MPI_Type_dup(type, &other));
    THROWS(MPI_Type_free(&type));
    MPI_Type_free(&type);

    MPI_Win_create_keyval(copy, erase, &key, nullptr), MPI_Win_set_attr(win, key, nullptr);
    THROWS(MPI_Win_delete_attr(win, key));
    THROWS(MPI_Win_free(&win));
    MPI_Win_free(&win);
    EXPECT(deleted == 4 && win == MPI_WIN_NULL);
}

static void generalized_requests() {
    auto query = [](void *, MPI_Status *) { return maybe_throw(); };
    auto release = [](void *) { return freed++, maybe_throw(); };
    auto cancel = [](void *, int) { return maybe_throw(); };
    MPI_Request request;
    MPI_Grequest_start(query, release, cancel, nullptr, &request);
    THROWS(MPI_Cancel(&request));
    MPI_Grequest_complete(request);
    THROWS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT(request != MPI_REQUEST_NULL && freed == 0);
    THROWS(MPI_Request_free(&request));
    EXPECT(request == MPI_REQUEST_NULL && freed == 1);
}

int main() {
    MPI_Comm comm;
    MPI_Win win;
    int one = 1, sum, size, key;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm), MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    error_handlers(comm, win);
    attributes(comm, win);
    generalized_requests();

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, erase, &key, nullptr), MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
    THROWS(MPI_Finalize());
    MPI_Comm_size(MPI_COMM_WORLD, &size), MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(sum == size);
    std::puts("ok");
    return MPI_Finalize();
}
