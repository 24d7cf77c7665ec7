// ranks: 4
// Every pair of ranks trades 1 MiB. With an argument, rank 2 then fails in that way while the others wait for it.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 1 << 18, CULPRIT = 2 };
static int out[COUNT], in[COUNT];

static void fail(const char *how) {
    puts("last words");
    if (!strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
    if (!strcmp(how, "exit")) exit(0);
    fflush(stdout);
    raise(!strcmp(how, "segv") ? SIGSEGV : SIGKILL);
}

int main(int argc, char **argv) {
    int rank, size, here, sum;
    MPI_Comm host;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < COUNT; i++) out[i] = i * size + rank;
    for (int step = 1; step < size; step++) {
        int to = (rank + step) % size, from = (rank + size - step) % size;
        MPI_Sendrecv(out, COUNT, MPI_INT, to, 0, in, COUNT, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < COUNT; i++)
            if (in[i] != i * size + from) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &here);
    MPI_Comm_free(&host);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (sum != size * (size - 1) / 2) MPI_Abort(MPI_COMM_WORLD, 1);

    if (argc > 1 && rank == CULPRIT) fail(argv[1]);
    if (argc > 1) MPI_Recv(in, 1, MPI_INT, CULPRIT, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) printf("ok: %d ranks, %d on this host\n", size, here);
    return MPI_Finalize();
}
