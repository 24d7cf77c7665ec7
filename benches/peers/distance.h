// How far apart the two ranks' cores are at this moment: the round trip of a cache line, with no library.
// The host of a virtual machine moves its cores, and most rows take two to four times as long without a shared cache.
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_long *open_lines(int rank) {
    char name[64];
    int id = getpid();
    MPI_Bcast(&id, 1, MPI_INT, 0, MPI_COMM_WORLD);
    snprintf(name, sizeof name, "/yardstick-%d", id);
    int file = shm_open(name, O_RDWR | O_CREAT, 0600);
    void *lines = file < 0 || ftruncate(file, 4096) ? MAP_FAILED : mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (lines == MAP_FAILED) perror(name), MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) shm_unlink(name);
    close(file);
    return lines;
}

// In microseconds. Both ranks of one host call it together.
static double distance(int rank) {
    enum { TRIES = 5, TRIPS = 100, PATIENCE = 10000, BACK = 32 };
    static atomic_long *lines;
    static long turn;
    if (!lines) lines = open_lines(rank);
    double best = 1;
    for (int try = 0; try < TRIES; try++) {
        double start = MPI_Wtime();
        for (int trip = 0; trip < TRIPS; trip++) {
            turn++;
            if (rank == 0) atomic_store_explicit(&lines[0], turn, memory_order_release);
            for (long looks = 1; atomic_load_explicit(&lines[rank == 0 ? BACK : 0], memory_order_acquire) != turn; looks++)
                if (looks % PATIENCE == 0) sched_yield();
            if (rank == 1) atomic_store_explicit(&lines[BACK], turn, memory_order_release);
        }
        double seconds = (MPI_Wtime() - start) / TRIPS;
        if (seconds < best) best = seconds;
    }
    return 1e6 * best;
}
