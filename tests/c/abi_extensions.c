// ranks: 2
// Each call of mpi_ext.h.
#include <mpi_ext.h>

#include "abi.h"

enum { PARTS = 4 };
static int in[PARTS], out[PARTS], flag;
static MPI_Request request;

static void stored_flags_send_partitions_that_are_handed_out_once(void) {
    if (rank == 0) MPI_Psend_init(in, PARTS, 1, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(out, PARTS, 1, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &request);
    for (int lap = 1; lap <= 3; lap++) {
        uint64_t *flags, round;
        int partition = 0, sum = 0;
        MPI_Start(&request);
        if (rank == 0) {
            MPIX_Pready_flags(request, &flags, &round);
            for (int p = 0; p < PARTS; p++) in[p] = lap << 4 * p, __atomic_store_n(&flags[p], round, __ATOMIC_RELEASE);
        } else {
            do {
                MPIX_Parrived_any(request, &partition, &flag);
                if (partition != MPI_UNDEFINED) sum += out[partition];
            } while (!flag || partition != MPI_UNDEFINED);
            EXPECT(sum == lap * 0x1111);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
}

static void collectives_move_by_partition(void) {
    MPIX_Pallreduce_init(in, out, 2, 2, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    for (int lap = 0; lap < 2; lap++) {
        for (int i = 0; i < PARTS; i++) in[i] = lap + i + rank;
        MPI_Start(&request), MPI_Pready(1, request);
        do MPI_Parrived(request, 1, &flag);
        while (!flag);
        MPI_Parrived(request, 0, &flag), EXPECT(!flag && out[3] == 2 * lap + 7);
        MPI_Pready_list(1, (int[]){0}, request), MPI_Wait(&request, MPI_STATUS_IGNORE), EXPECT(out[0] == 2 * lap + 1);
    }
    MPI_Request_free(&request);

    MPIX_Pbcast_init(in, PARTS, 1, MPI_INT, 1, WORLD, MPI_INFO_NULL, &request), MPI_Start(&request);
    if (rank == 1) MPI_Pready_range(0, PARTS - 1, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request), EXPECT(in[3] == 5);
}

static void a_notified_put_needs_no_flush(void) {
    int *cell, last = MPIX_WIN_NOTIFY_COUNTERS - 1;
    MPI_Win win;
    MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, WORLD, &cell, &win), MPI_Win_lock_all(0, win);
    in[0] = 70 + rank, MPIX_Put_notify(in, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, last, win);
    MPIX_Win_notify_wait(win, last, 1), MPIX_Win_notify_test(win, last, 2, &flag), EXPECT(*cell == 71 - rank && !flag);
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    stored_flags_send_partitions_that_are_handed_out_once();
    collectives_move_by_partition();
    a_notified_put_needs_no_flush();
    return end();
}
