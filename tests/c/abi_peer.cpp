// ranks: 2
// Built by MPICH or Open MPI, this uses their C++ bindings, and throws from a callback.
#include <mpi.h>

#include <cstdio>
#include <cstring>

static void throw_code(MPI_Comm *, int *code, ...) { throw *code; }

int main(int argc, char **argv) {
    MPI::Init(argc, argv);
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, sum = 0, rank = MPI::COMM_WORLD.Get_rank(), caught = MPI_SUCCESS;
    MPI_Get_library_version(version, &length);
    MPI::Intracomm comm = MPI::COMM_WORLD.Dup();
    comm.Allreduce(&rank, &sum, 1, MPI::INT, MPI::SUM);

    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(throw_code, &handler), MPI_Comm_set_errhandler(comm, handler), MPI_Errhandler_free(&handler);
    try {
        MPI_Send(&rank, 1, MPI_INT, 7, 0, comm);
    } catch (int code) {
        caught = code;
    }
    comm.Free(), MPI::Finalize();
    if (std::strncmp(version, "Partita", 7) || sum != 1 || caught != MPI_ERR_RANK) return 1;
    std::puts("ok");
}
