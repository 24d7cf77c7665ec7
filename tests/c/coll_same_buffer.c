// ranks: 3
// A collective whose send buffer is its receive buffer gives the result of MPI_IN_PLACE.
#include "check.h"

enum { RANKS = 3, MOST = 100000 };
static int data[RANKS * MOST];

static void fill(int n) {
    for (int i = 0; i < RANKS * n; i++) data[i] = RANKS * i + rank;
}

// The first `n` elements are the sums over the first `ranks` ranks of their elements from `first` on.
static void expect_sums(int n, int first, int ranks, const char *call) {
    for (int i = 0; i < n; i++) CHECK(data[i] == ranks * RANKS * (first + i) + ranks * (ranks - 1) / 2, call);
}

static void expect_gathered(int n, const char *call) {
    for (int i = 0; i < RANKS * n; i++) CHECK(data[i] == RANKS * i + i / n, call);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    for (int n = 1; n <= MOST; n *= 10) {
        int *own = data + rank * n;
        fill(n), MPI_Allreduce(data, data, n, MPI_INT, MPI_SUM, WORLD);
        expect_sums(n, 0, RANKS, "allreduce");
        fill(n), MPI_Reduce(data, data, n, MPI_INT, MPI_SUM, 1, WORLD);
        if (rank == 1) expect_sums(n, 0, RANKS, "reduce");
        fill(n), MPI_Scan(data, data, n, MPI_INT, MPI_SUM, WORLD);
        expect_sums(n, 0, rank + 1, "scan");
        fill(n), MPI_Exscan(data, data, n, MPI_INT, MPI_SUM, WORLD);
        if (rank > 0) expect_sums(n, 0, rank, "exscan");
        fill(n), MPI_Reduce_scatter_block(data, data, n, MPI_INT, MPI_SUM, WORLD);
        expect_sums(n, rank * n, RANKS, "reduce-scatter");
        fill(n), MPI_Alltoall(data, n, MPI_INT, data, n, MPI_INT, WORLD);
        for (int i = 0; i < RANKS * n; i++) CHECK(data[i] == RANKS * (rank * n + i % n) + i / n, "alltoall");
        fill(n), MPI_Allgather(own, n, MPI_INT, data, n, MPI_INT, WORLD);
        expect_gathered(n, "allgather");
        fill(n), MPI_Gather(own, n, MPI_INT, data, n, MPI_INT, 1, WORLD);
        if (rank == 1) expect_gathered(n, "gather");
        fill(n), MPI_Scatter(data, n, MPI_INT, own, n, MPI_INT, 1, WORLD);
        for (int i = 0; i < n; i++) CHECK(own[i] == RANKS * (rank * n + i) + 1, "scatter");
    }
    return end();
}
