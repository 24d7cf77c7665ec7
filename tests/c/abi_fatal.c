// ranks: 2
// Rank 1 sends to a rank that does not exist, under the default error handler.
#include "abi.h"

int main(void) {
    begin(MPI_THREAD_SINGLE);
    if (rank == 1) MPI_Send(&rank, 1, MPI_INT, 7, 0, WORLD);
    return end();
}
