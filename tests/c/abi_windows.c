// ranks: 2
// What the C ABI adds to windows: attributes, hints, request forms, and its own argument checks.
#include "abi.h"

int main(void) {
    long *cells, sent = 5, got = 0, old;
    int flag, *flavor, *unit, length = 16;
    char value[16];
    void *base;
    MPI_Aint *bytes;
    MPI_Win win;
    MPI_Info hints;
    MPI_Request request;
    begin(MPI_THREAD_SINGLE);
    int peer = 1 - rank;

    MPI_Alloc_mem(2 * sizeof *cells, MPI_INFO_NULL, &cells), cells[0] = cells[1] = 0;
    MPI_Info_create(&hints), MPI_Info_set(hints, "accumulate_ordering", "none");
    MPI_Win_create(cells, 2 * sizeof *cells, sizeof *cells, hints, WORLD, &win), MPI_Info_free(&hints);
    MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &flag), MPI_Win_get_attr(win, MPI_WIN_SIZE, &bytes, &flag);
    MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, &unit, &flag), MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavor, &flag);
    EXPECT(base == cells && *bytes == 16 && *unit == 8 && *flavor == MPI_WIN_FLAVOR_CREATE);
    MPI_Win_get_info(win, &hints), MPI_Info_get_string(hints, "accumulate_ordering", &length, value, &flag);
    EXPECT(flag && !strcmp(value, "none"));
    MPI_Info_free(&hints);

    MPI_Win_lock_all(0, win);
    MPI_Rput(&sent, 1, MPI_LONG, peer, 1, 1, MPI_LONG, win, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(peer, win);
    MPI_Compare_and_swap(&got, &sent, &old, MPI_LONG, peer, 1, win), MPI_Win_flush(peer, win), EXPECT(old == 5);
    MPI_Raccumulate_c(&sent, 1, MPI_LONG, peer, 1, 1, MPI_LONG, MPI_SUM, win, &request), MPI_Request_free(&request);
    MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, &got, 1, MPI_LONG, peer, 1, 1, MPI_LONG, MPI_NO_OP, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE), EXPECT(got == 5);
    MPI_Put(&sent, 1, MPI_LONG, MPI_PROC_NULL, 99, 1, MPI_LONG, win);
    MPI_Win_unlock_all(win);

    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_LOCKTYPE, MPI_Win_lock(0, peer, 0, win));
    REFUSED(MPI_ERR_ASSERT, MPI_Win_fence(1, win));
    REFUSED(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, &sent, sizeof sent));
    MPI_Win_free(&win), MPI_Free_mem(cells);
    EXPECT(win == MPI_WIN_NULL);
    return end();
}
