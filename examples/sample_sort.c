// Sorts keys across the ranks, which choose their ranges from samples. Usage: sample_sort [SORTS]
#include <assert.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { KEYS = 1 << 16 };
static int rank, size;

// The same sort as in the Rust twin, so that their times compare.
static void radix_sort(uint32_t *keys, size_t count) {
    uint32_t *scratch = malloc(count * sizeof *keys);
    for (int shift = 0; shift < 32; shift += 8) {
        uint32_t *from = shift % 16 ? scratch : keys, *to = shift % 16 ? keys : scratch;
        size_t next[257] = {0};
        for (size_t i = 0; i < count; i++) next[(from[i] >> shift & 255) + 1]++;
        for (int digit = 0; digit < 256; digit++) next[digit + 1] += next[digit];
        for (size_t i = 0; i < count; i++) to[next[from[i] >> shift & 255]++] = from[i];
    }
    free(scratch);
}

static uint32_t *sort(uint32_t *keys, int *total) {
    uint32_t own[size], samples[size * size];
    int counts[size], starts[size], incoming[size], places[size];
    radix_sort(keys, KEYS);
    for (int i = 0; i < size; i++) own[i] = keys[(long)i * KEYS / size];
    MPI_Allgather(own, size, MPI_UINT32_T, samples, size, MPI_UINT32_T, MPI_COMM_WORLD);
    radix_sort(samples, size * size);
    for (int i = size - 1, end = KEYS; i >= 0; end = starts[i--]) {
        starts[i] = 0;
        for (int high = end; starts[i] < high;) {
            int middle = (starts[i] + high) / 2;
            if (keys[middle] < samples[i * size]) starts[i] = middle + 1;
            else high = middle;
        }
        counts[i] = end - starts[i];
    }
    MPI_Alltoall(counts, 1, MPI_INT, incoming, 1, MPI_INT, MPI_COMM_WORLD);
    for (int i = *total = 0; i < size; *total += incoming[i++]) places[i] = *total;
    uint32_t *sorted = malloc(*total * sizeof *sorted);
    MPI_Alltoallv(keys, counts, starts, MPI_UINT32_T, sorted, incoming, places, MPI_UINT32_T, MPI_COMM_WORLD);
    radix_sort(sorted, *total);
    return sorted;
}

int main(int argc, char **argv) {
    int count = 0, sorts = argc > 1 ? atoi(argv[1]) : 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    uint32_t *keys = calloc(KEYS, sizeof *keys), *sorted = NULL;
    uint64_t seed = rank, sums[2] = {0};
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int round = 0; round < sorts; round++) {
        for (int i = 0; i < KEYS; i++) keys[i] = (seed = seed * 6364136223846793005 + 1) >> 32;
        free(sorted);
        sorted = sort(keys, &count);
    }
    double seconds = (MPI_Wtime() - start) / sorts;

    uint32_t last = count ? sorted[count - 1] : 0, below = 0;
    MPI_Exscan(&last, &below, 1, MPI_UINT32_T, MPI_MAX, MPI_COMM_WORLD);
    for (int i = 0; i < count; sums[0] += sorted[i++]) assert(sorted[i] >= (i ? sorted[i - 1] : rank ? below : 0));
    for (int i = 0; i < KEYS; i++) sums[1] += keys[i];
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    assert(sums[0] == sums[1]);
    if (rank == 0) printf("ok: %.1f us a sort, %d keys here, sum %lu\n", seconds * 1e6, count, sums[0]);
    return MPI_Finalize();
}
