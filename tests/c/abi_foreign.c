// ranks: 2
// Built against another implementation's header and library, this runs on Partita all the same.
#include "abi.h"

int main(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, halves[2] = {0, 0};
    MPI_Request request;
    MPI_Status status;
    begin(MPI_THREAD_MULTIPLE);
    MPI_Get_library_version(version, &length), EXPECT(!strncmp(version, "Partita", 7));
    if (rank == 0) MPI_Psend_init(halves, 2, 1, MPI_INT, 1, 3, WORLD, MPI_INFO_NULL, &request), halves[1] = 42;
    else MPI_Precv_init(halves, 2, 1, MPI_INT, 0, 3, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (rank == 0) MPI_Pready_range(0, 1, request);
    MPI_Wait(&request, &status), MPI_Request_free(&request);
    EXPECT(halves[1] == 42 && (rank == 0 || (status.MPI_TAG == 3 && count_of(&status, MPI_INT) == 2)));
    return end();
}
