// Shared by the programs in this folder. Each prints "ok" from rank 0, or says what is wrong and aborts.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds, complaint) \
    ((holds) ? 0 : (fprintf(stderr, "rank %d: %s\n", rank, complaint), MPI_Abort(WORLD, 1)))

static int rank, size;

// SLOWDOWN=N stretches every pause and time limit N times, for slow machines.
static inline long slowdown(void) { return getenv("SLOWDOWN") ? atol(getenv("SLOWDOWN")) : 1; }

static inline double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (t.tv_sec + 1e-9 * t.tv_nsec) / slowdown();
}

// Stay out of the library.
static inline void away(long ms) {
    ms *= slowdown();
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

static inline void begin(int threading) {
    int provided;
    MPI_Init_thread(NULL, NULL, threading, &provided);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    CHECK(provided >= threading, "thread level not provided");
}

static inline int end(void) {
    MPI_Barrier(WORLD);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
