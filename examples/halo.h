// A band of a grid, and the exchange of its first and last rows with the ranks above and below: in bulk once the rows
// are done, or partition by partition as they are computed. Standard MPI 4, so it builds with any library.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMNS = 16384, ROWS = 6, PARTITIONS = 4, STRIP = COLUMNS / PARTITIONS, STEPS = 400 };

// Rows 0 and ROWS + 1 are the halos. Columns 0 and COLUMNS + 1 stay zero, as does everything outside the grid.
typedef double Band[ROWS + 2][COLUMNS + 2];

typedef struct {
    int partitioned, sends;
    MPI_Request requests[4]; // the sends, then as many receives
} Halo;

static int rank, size;

// Joins the job, and says whether the argument asks for partitioned halos.
static int begin(int argc, char **argv) {
    if (argc != 2 || (strcmp(argv[1], "bulk") && strcmp(argv[1], "partitioned"))) {
        fprintf(stderr, "usage: %s bulk|partitioned\n", argv[0]);
        exit(2);
    }
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return strcmp(argv[1], "partitioned") == 0;
}

static Halo halo_open(Band band, int partitioned, int tag) {
    Halo halo = {.partitioned = partitioned, .sends = (rank > 0) + (rank < size - 1)};
    MPI_Request *send = halo.requests, *receive = halo.requests + halo.sends;
    for (int peer = rank - 1; peer <= rank + 1; peer += 2) {
        if (peer < 0 || peer == size) continue;
        double *edge = &band[peer < rank ? 1 : ROWS][1], *beyond = &band[peer < rank ? 0 : ROWS + 1][1];
        if (partitioned) {
            MPI_Psend_init(edge, PARTITIONS, STRIP, MPI_DOUBLE, peer, tag, MPI_COMM_WORLD, MPI_INFO_NULL, send++);
            MPI_Precv_init(beyond, PARTITIONS, STRIP, MPI_DOUBLE, peer, tag, MPI_COMM_WORLD, MPI_INFO_NULL, receive++);
        } else {
            MPI_Send_init(edge, COLUMNS, MPI_DOUBLE, peer, tag, MPI_COMM_WORLD, send++);
            MPI_Recv_init(beyond, COLUMNS, MPI_DOUBLE, peer, tag, MPI_COMM_WORLD, receive++);
        }
    }
    return halo;
}

// Computes a band strip by strip, each from column `first` on, and exchanges its edges.
static void halo_compute(Halo *halo, void (*strip)(int first)) {
    MPI_Status statuses[4];
    MPI_Startall(halo->sends, halo->requests + halo->sends);
    if (halo->partitioned) MPI_Startall(halo->sends, halo->requests);
    for (int partition = 0; partition < PARTITIONS; partition++) {
        strip(1 + partition * STRIP);
        for (int i = 0; halo->partitioned && i < halo->sends; i++) MPI_Pready(partition, halo->requests[i]);
    }
    if (!halo->partitioned) MPI_Startall(halo->sends, halo->requests);
    MPI_Waitall(2 * halo->sends, halo->requests, statuses);
}

static void halo_close(Halo *halo) {
    for (int i = 0; i < 2 * halo->sends; i++) MPI_Request_free(&halo->requests[i]);
}

// Prints the microseconds per step if `right` holds on every rank, and leaves the job.
static int end(const char *name, const char *halos, double seconds, int right) {
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (rank == 0 && right) printf("%s_%s\t%.2f\n", name, halos, 1e6 * seconds);
    if (rank == 0 && !right) fprintf(stderr, "%s: the result is wrong\n", name);
    MPI_Finalize();
    return !right;
}
