// What a short message costs, in whichever ABI this is built for. See docs/binaries.md.
//
// It prints the time of a ping-pong's half and of a message in a window. Under callgrind, with an argument, the `count_`
// functions give the instructions of a thousand calls. Those are made when no call has to wait.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { WINDOW = 20, COUNTED_WINDOWS = 50, TIMED_WINDOWS = 20000, BATCHES = 7 };

static int rank;
static int64_t data[WINDOW];
static MPI_Request requests[WINDOW];

#define EACH(call) for (int i = 0; i < WINDOW; i++) call
#define SEND MPI_Send(&data[i], 1, MPI_INT64_T, 1 - rank, 0, MPI_COMM_WORLD)
#define RECEIVE MPI_Recv(&data[i], 1, MPI_INT64_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
#define ALL(start)                                                                      \
    EACH(start(&data[i], 1, MPI_INT64_T, 1 - rank, 0, MPI_COMM_WORLD, &requests[i]));   \
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE)
#define APART __attribute__((noipa)) static void

APART count_send(void) { EACH(SEND); }
APART count_recv(void) { EACH(RECEIVE); }
APART count_isend(void) { ALL(MPI_Isend); }
APART count_irecv(void) { ALL(MPI_Irecv); }

static void ping_pong(void) { for (int i = 0; i < WINDOW / 2; i++) rank == 0 ? (SEND, RECEIVE) : (RECEIVE, SEND); }

static void stream(void) {
    int i = 0;
    if (rank == 0) count_isend(), RECEIVE;
    else count_irecv(), SEND;
}

static void measure(const char *name, void (*window)(void)) {
    double best = 1e9;
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (int i = 0; i < TIMED_WINDOWS; i++) window();
        double taken = MPI_Wtime() - start;
        if (taken < best) best = taken;
    }
    if (rank == 0) printf("%s: %.1f ns\n", name, best * 1e9 / TIMED_WINDOWS / WINDOW);
}

// The receiver stays out of the library until the messages are there.
static void count(void (*send)(void), void (*receive)(void)) {
    for (int i = 0; i < COUNTED_WINDOWS; i++) {
        MPI_Barrier(MPI_COMM_WORLD);
        nanosleep(&(struct timespec){0, rank == 0 ? 20000000 : 100000000}, NULL);
        rank == 0 ? send() : receive();
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    ping_pong();
    if (argc > 1) count(count_send, count_recv), count(count_isend, count_irecv);
    else measure("latency", ping_pong), measure("stream", stream);
    return MPI_Finalize();
}
