// ranks: 2
// A profiler sees exactly the calls that the program makes, and none from inside the library.
#include "abi.h"

static int sends, barriers, waits;

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    return sends++, PMPI_Send(buffer, count, type, to, tag, comm);
}
int MPI_Barrier(MPI_Comm comm) { return barriers++, PMPI_Barrier(comm); }
int MPI_Wait(MPI_Request *request, MPI_Status *status) { return waits++, PMPI_Wait(request, status); }

int main(void) {
    int got;
    MPI_Request request;
    begin(MPI_THREAD_SINGLE);
    MPI_Pcontrol(1, "any arguments");
    MPI_Irecv(&got, 1, MPI_INT, 1 - rank, 0, WORLD, &request);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, WORLD);
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    MPI_Sendrecv_replace(&got, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    end();
    return !(got == rank && sends == 1 && barriers == 1 && waits == 0);
}
