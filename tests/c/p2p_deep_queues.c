// ranks: 2
// Deep queues keep MPI's order under wildcards, and requests are matched and cancelled in any order.
#include "check.h"
enum { N = 3000, STRIDE = 1237 };
static int values[N];
static MPI_Request requests[N];

static void cancel_all(void) {
    for (int i = 0; i < N; i++) MPI_Cancel(&requests[i * STRIDE % N]);
    for (int i = 0, cancelled; i < N; i++) {
        MPI_Status status;
        MPI_Wait(&requests[i], &status), MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled, "a request was not cancelled");
    }
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    for (int i = 0; i < N; i++) MPI_Irecv(&values[i], 1, MPI_INT, 1 - rank, i, WORLD, &requests[i]);
    cancel_all();
    MPI_Barrier(WORLD);
    for (int i = 0; i < N; i++) MPI_Issend(&values[i], 1, MPI_INT, 1 - rank, i, WORLD, &requests[i]);
    cancel_all();
    MPI_Barrier(WORLD);

    // Messages 2k and 2k + 1 have tag k. They are received by tag in a scattered order, first posted and then unexpected.
    for (int is_posted = 0; is_posted < 2; is_posted++) {
        if (rank == 0 && is_posted) MPI_Barrier(WORLD);
        for (int i = 0; i < N && rank == 0; i++) values[i] = i, MPI_Issend(&values[i], 1, MPI_INT, 1, i / 2, WORLD, &requests[i]);
        if (!is_posted) MPI_Barrier(WORLD);
        for (int i = 0; i < N && rank == 1; i++) {
            int tag = i * STRIDE % (N / 2), at = 2 * tag + i / (N / 2);
            MPI_Irecv(&values[at], 1, MPI_INT, i % 3 ? 0 : MPI_ANY_SOURCE, tag, WORLD, &requests[at]);
        }
        if (rank == 1 && is_posted) MPI_Barrier(WORLD);
        MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < N; i++) CHECK(values[i] == i, "a message went to the wrong receive"), values[i] = -1;
    }
    return end();
}
