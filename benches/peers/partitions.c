// A partitioned round against one send of the same bytes, each until the receiver's acknowledgement is back.
// Usage: partitions COUNT, on two ranks. For each size with 4 KiB or more in a partition, it prints
// "COUNTxBYTES<TAB>microseconds of the send<TAB>the round over the send".
// Batches of the two alternate, so that both meet the same machine. The ratio is the median over such pairs.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST = 4 << 10, LARGEST = 64 << 20, PAIRS = 9 };
static const double BATCH_SECONDS = 0.01;
#define WORLD MPI_COMM_WORLD

static int rank, count, bytes;
static char *data;
static MPI_Request request;

static void bulk(void) {
    if (rank == 0) MPI_Send(data, bytes, MPI_BYTE, 1, 0, WORLD);
    else MPI_Recv(data, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

static void partitioned(void) {
    MPI_Start(&request);
    for (int i = 0; rank == 0 && i < count; i++) MPI_Pready(i, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// The seconds of one step, which both ranks agree on.
static double batch(void (*transfer)(void), int steps) {
    double start = 0;
    for (int step = -1; step < steps; step++) {
        if (step == 0) start = MPI_Wtime();
        transfer();
        if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
        else MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    }
    double seconds = (MPI_Wtime() - start) / steps;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }
static double median(double *values) { return qsort(values, PAIRS, sizeof *values, ascending), values[PAIRS / 2]; }

static void measure(void) {
    // One buffer serves both, since where it lies in the caches counts for more than the protocol.
    memset(data, rank == 0 ? 7 : 0, bytes);
    if (rank == 0) MPI_Psend_init(data, count, bytes / count, MPI_BYTE, 1, 0, WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(data, count, bytes / count, MPI_BYTE, 0, 0, WORLD, MPI_INFO_NULL, &request);
    batch(partitioned, 4);
    for (int i = 0; i < bytes; i++)
        if (data[i] != 7) fprintf(stderr, "byte %d of %d is wrong\n", i, bytes), MPI_Abort(WORLD, 1);
    int steps = 2 + BATCH_SECONDS / batch(bulk, 4);
    double sends[PAIRS], ratios[PAIRS];
    for (int pair = 0; pair < PAIRS; pair++) {
        sends[pair] = batch(bulk, steps);
        ratios[pair] = batch(partitioned, steps) / sends[pair];
    }
    MPI_Request_free(&request);
    if (rank == 0) printf("%dx%d\t%.3f\t%.3f\n", count, bytes / count, 1e6 * median(sends), median(ratios));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    count = argc == 2 ? atoi(argv[1]) : 0;
    if (count < 1 || count > LARGEST / SMALLEST) {
        fprintf(stderr, "usage: partitions COUNT, from 1 to %d\n", LARGEST / SMALLEST), MPI_Abort(WORLD, 2);
    }
    data = aligned_alloc(SMALLEST, LARGEST);
    for (bytes = count * SMALLEST; bytes <= LARGEST; bytes *= 2) measure();
    return MPI_Finalize();
}
