// ranks: 2
// One datatype of addresses reaches several regions of a dynamic window, one of them from Alloc_mem. With a region
// missing, the access is refused and changes nothing. One run may cross regions that touch. Two windows over
// the same memory both work.
#include "check.h"

static void overlapping_windows(void) {
    static int cells[4];
    int one = 1, peer = 1 - rank;
    MPI_Win whole, half;
    MPI_Win_create(cells, sizeof cells, sizeof(int), MPI_INFO_NULL, WORLD, &whole);
    MPI_Win_create(cells + 2, sizeof cells / 2, rank + 1, MPI_INFO_NULL, WORLD, &half);
    MPI_Win_fence(0, whole), MPI_Win_fence(0, half);
    MPI_Put(&one, 1, MPI_INT, peer, 2, 1, MPI_INT, whole);
    MPI_Put(&one, 1, MPI_INT, peer, sizeof(int) / (peer + 1), 1, MPI_INT, half);
    MPI_Win_fence(0, whole), MPI_Win_free(&whole), MPI_Win_fence(0, half), MPI_Win_free(&half);
    CHECK(!cells[1] && cells[2] == 1 && cells[3] == 1, "wrong data in overlapping windows");
}

static void adjacent_regions(void) {
    enum { HALF = 20000 };
    static int cells[2 * HALF], sent[2 * HALF], fetched[2 * HALF];
    int peer = 1 - rank, class;
    MPI_Aint own, theirs;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, cells, sizeof cells / 2), MPI_Win_attach(win, cells + HALF, sizeof cells / 2);
    MPI_Get_address(cells, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, peer, 0, &theirs, 1, MPI_AINT, peer, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2 * HALF; i++) sent[i] = i;
    MPI_Win_lock_all(0, win);
    MPI_Put(sent, 2 * HALF, MPI_INT, peer, theirs, 2 * HALF, MPI_INT, win), MPI_Win_flush(peer, win);
    MPI_Accumulate(sent, 2 * HALF, MPI_INT, peer, theirs, 2 * HALF, MPI_INT, MPI_SUM, win), MPI_Win_flush(peer, win);
    MPI_Get(fetched, 2 * HALF, MPI_INT, peer, theirs, 2 * HALF, MPI_INT, win), MPI_Win_flush(peer, win);
    for (int i = 0; i < 2 * HALF; i++) CHECK(fetched[i] == 2 * i, "wrong data across two regions");
    MPI_Error_class(MPI_Put(sent, 2 * HALF, MPI_INT, peer, theirs + 1, 2 * HALF, MPI_INT, win), &class);
    CHECK(class == MPI_ERR_RMA_RANGE, "an access beyond the last region was not refused");
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
}

int main(void) {
    static long first;
    long second = 0, *third, values[3] = {1, 2, 3}, fetched[3], sum;
    MPI_Aint own[3], theirs[3];
    MPI_Datatype all;
    MPI_Win win;
    begin(MPI_THREAD_SINGLE);
    int peer = 1 - rank, class;
    MPI_Alloc_mem(sizeof *third, MPI_INFO_NULL, &third);
    long *cells[3] = {&first, &second, third};
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < 3; i++) MPI_Win_attach(win, cells[i], sizeof(long)), MPI_Get_address(cells[i], &own[i]);
    MPI_Sendrecv(own, 3, MPI_AINT, peer, 0, theirs, 3, MPI_AINT, peer, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_create_hindexed_block(3, 1, theirs, MPI_LONG, &all), MPI_Type_commit(&all);

    MPI_Win_lock_all(0, win);
    MPI_Put(values, 3, MPI_LONG, peer, 0, 1, all, win), MPI_Win_flush(peer, win);
    MPI_Get_accumulate(values, 3, MPI_LONG, fetched, 3, MPI_LONG, peer, 0, 1, all, MPI_SUM, win);
    MPI_Fetch_and_op(NULL, &sum, MPI_LONG, peer, theirs[2], MPI_NO_OP, win), MPI_Win_flush(peer, win);
    CHECK(fetched[0] == 1 && fetched[2] == 3 && sum == 6, "wrong data fetched");
    MPI_Barrier(WORLD), MPI_Win_detach(win, third), MPI_Barrier(WORLD);
    MPI_Error_class(MPI_Put(values, 3, MPI_LONG, peer, 0, 1, all, win), &class);
    CHECK(class == MPI_ERR_RMA_RANGE, "an access to detached memory was not refused");
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
    CHECK(first == 2 && second == 4 && *third == 6, "wrong data in the regions");

    MPI_Type_free(&all), MPI_Free_mem(third);
    overlapping_windows(), adjacent_regions();
    return end();
}
