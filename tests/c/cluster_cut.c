// ranks: 2
// Rank 0 runs the command in its argument, which cuts the link between the ranks. Each then waits for the other.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, word = 0, length, class;
    char message[MPI_MAX_ERROR_STRING];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    // The link works at first, in both directions.
    if (rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 1, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(&word, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&word, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
    if (rank == 0 && (MPI_Recv(&word, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE) || system(argv[1]))) return 1;

    double start = MPI_Wtime();
    int code = MPI_Recv(&word, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Error_class(code, &class);
    MPI_Error_string(code, message, &length);
    printf("rank %d after %.1f s, class %s: %s\n", rank, MPI_Wtime() - start,
           class == MPI_ERR_PROC_ABORTED ? "PROC_ABORTED" : "other", message);
    fflush(stdout);
    // The launcher kills both when one ends.
    sleep(2);
    return 3;
}
