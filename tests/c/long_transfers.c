// ranks: 2
// Long transfers arrive whole and stay in their bounds, while shared memory changes between the ring and the kernel's
// copy: one way, both ways at once, and to a target that waits, tests or is away.
#include "check.h"
#include <string.h>

enum { ROUNDS = 60, MOST = (1 << 20) + 4097, GUARD = 64 };
static unsigned char out[MOST + GUARD], in[MOST + 2 * GUARD];

static unsigned char byte(int from, int round, int at) { return from + 3 * round + at % 251; }

static void prepare(int round, int length) {
    for (int at = 0; at < length; at++) out[at + round % 8] = byte(rank, round, at);
    memset(in, 0xEE, length + 2 * GUARD);
}

// From the end, which a second core may have copied.
static void verify(int round, int length) {
    for (int at = length - 1; at >= 0; at--) CHECK(in[GUARD + at] == byte(1 - rank, round, at), "wrong data");
    for (int at = 0; at < GUARD; at++) CHECK(in[at] == 0xEE && in[GUARD + length + at] == 0xEE, "a write out of bounds");
}

static void exchange(int round, int length, int both_ways) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    int sends = both_ways || rank == 0, receives = both_ways || rank == 1;
    prepare(round, length);
    if (receives) MPI_Irecv(in + GUARD, length, MPI_BYTE, 1 - rank, 0, WORLD, &requests[0]);
    if (sends) MPI_Isend(out + round % 8, length, MPI_BYTE, 1 - rank, 0, WORLD, &requests[1]);
    if (round % 10 == 9 && rank == 1) away(1);
    for (int done = round % 3; !done;) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    memset(out, 0, length); // A send that is complete has let go of its buffer.
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    if (receives) verify(round, length);
}

static void put(int round, int length, MPI_Win win) {
    prepare(round, length);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put(out + round % 8, length, MPI_BYTE, 1, GUARD, length, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    if (rank == 1) verify(round, length);
}

int main(void) {
    static const int LENGTHS[] = {32767, 32768, 70001, 131073, 262145, MOST};
    MPI_Win win;
    begin(MPI_THREAD_SINGLE);
    MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, WORLD, &win);
    for (size_t i = 0; i < sizeof LENGTHS / sizeof *LENGTHS; i++) {
        for (int round = 0; round < ROUNDS; round++) exchange(round, LENGTHS[i], 1);
        for (int round = 0; round < ROUNDS; round++) exchange(round, LENGTHS[i], 0);
        for (int round = 0; round < ROUNDS; round++) put(round, LENGTHS[i], win);
    }
    MPI_Win_free(&win);
    return end();
}
