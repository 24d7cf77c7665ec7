// An exception from a user's operation fails the collective on every rank, and leaves the call that reports that.
#include <mpi.h>
#include <cstdio>
#include <stdexcept>
#include <vector>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds, complaint) ((holds) ? 0 : (std::fprintf(stderr, "%s\n", complaint), MPI_Abort(WORLD, 1)))

static void refuse(void *, void *, int *, MPI_Datatype *) { throw std::runtime_error("refused"); }

template <class Call> static bool throws(Call call) {
    try {
        CHECK(call() == MPI_ERR_OP, "the collective did not fail");
        return false;
    } catch (const std::runtime_error &) {
        return true;
    }
}

int main() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Op op;
    MPI_Op_create(refuse, 0, &op);
    for (int count : {1, 100000}) {
        std::vector<int> data(count);
        int thrown = throws([&] { return MPI_Allreduce(MPI_IN_PLACE, data.data(), count, MPI_INT, op, WORLD); });
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, data.data(), count, MPI_INT, op, WORLD, &request);
        // The operation may run in here, but this call has not failed.
        MPI_Allreduce(MPI_IN_PLACE, &thrown, 1, MPI_INT, MPI_MAX, WORLD);
        thrown = thrown && throws([&] { return MPI_Wait(&request, MPI_STATUS_IGNORE); });
        MPI_Allreduce(MPI_IN_PLACE, &thrown, 1, MPI_INT, MPI_MAX, WORLD);
        CHECK(thrown, "an exception reached no caller");
        CHECK(throws([&] { return MPI_Reduce_local(&thrown, data.data(), 1, MPI_INT, op); }), "no local exception");
    }
    std::puts("ok");
    return MPI_Finalize();
}
