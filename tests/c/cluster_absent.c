// ranks: 2
// Rank 0 puts 4 MiB into the heap of rank 1, which stays outside the library until the last word has come.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { COUNT = 1 << 20 };

int main(int argc, char **argv) {
    int rank, *data = calloc(COUNT, sizeof *data);
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(data, COUNT * sizeof *data, sizeof *data, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == 0) {
        for (int i = 0; i < COUNT; i++) data[i] = i;
        usleep(100000);
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
        MPI_Put(data, COUNT, MPI_INT, 1, 0, COUNT, MPI_INT, window);
        MPI_Win_unlock(1, window);
    }
    while (!((volatile int *)data)[COUNT - 1]) usleep(1000);
    MPI_Win_free(&window);
    for (int i = 0; i < COUNT; i++)
        if (data[i] != i) MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
