// A library that knows only MPI. c_library.rs calls it.
#include <mpi.h>

void library_start(void) {
    int has_started;
    MPI_Initialized(&has_started);
    if (!has_started) MPI_Init(0, 0);
}

void library_stop(void) {
    int has_stopped;
    MPI_Finalized(&has_stopped);
    if (!has_stopped) MPI_Finalize();
}

// Receives a number that any rank has sent, and gives the sum of all such numbers.
double library_sum(MPI_Comm comm) {
    double number;
    MPI_Recv(&number, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_DOUBLE, MPI_SUM, comm);
    return number;
}

// All ranks, from the last to the first.
MPI_Comm library_reversed(void) {
    int rank;
    MPI_Comm reversed;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    return reversed;
}

void library_free(MPI_Comm comm) { MPI_Comm_free(&comm); }
