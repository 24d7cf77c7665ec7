// ranks: 70
// A worker with which the master has never talked is killed. The master's wildcard receive prints its error.
#include "check.h"
#include <signal.h>
#include <unistd.h>
int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 40) raise(SIGKILL);
    int result, length;
    // The workers end when the master has.
    if (rank > 0) _exit(MPI_Recv(&result, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    char message[MPI_MAX_ERROR_STRING];
    MPI_Error_string(MPI_Recv(&result, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE), message, &length);
    puts(message);
    return MPI_Abort(WORLD, 1);
}
