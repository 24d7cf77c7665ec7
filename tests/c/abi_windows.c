// ranks: 2
// What the C ABI adds to windows: attributes, hints, request forms, and its own argument checks.
#include "abi.h"

static void derived_datatypes_choose_elements_on_both_sides(void) {
    int *cells, sent[] = {1, -1, -1, 2}, got[] = {0, 0, 0, 0};
    MPI_Datatype ends, backwards;
    MPI_Win win;
    MPI_Type_vector(2, 1, 3, MPI_INT, &ends), MPI_Type_commit(&ends);
    MPI_Type_create_indexed_block(2, 1, (int[]){2, 0}, MPI_INT, &backwards), MPI_Type_commit(&backwards);
    MPI_Win_allocate(3 * sizeof *cells, sizeof *cells, MPI_INFO_NULL, WORLD, &cells, &win), cells[1] = 9;
    MPI_Win_fence(0, win), MPI_Put(sent, 1, ends, 1 - rank, 0, 1, backwards, win);
    MPI_Win_fence(0, win), MPI_Accumulate(sent, 1, ends, 1 - rank, 0, 1, backwards, MPI_SUM, win);
    MPI_Win_fence(0, win), MPI_Get(got, 1, ends, 1 - rank, 0, 1, backwards, win);
    MPI_Type_free(&ends), MPI_Type_free(&backwards), MPI_Win_fence(0, win);
    EXPECT(cells[0] == 4 && cells[1] == 9 && cells[2] == 2 && got[0] == 2 && got[1] == 0 && got[3] == 4);
    MPI_Win_free(&win);
}

static void an_empty_part_has_an_address_only_where_parts_adjoin(void) {
    MPI_Comm host;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    for (int apart = 0, ranks; apart < 2; apart++) {
        char *own, *first, *second;
        int unit;
        MPI_Aint bytes;
        MPI_Info hints;
        MPI_Win win;
        MPI_Info_create(&hints), MPI_Info_set(hints, "alloc_shared_noncontig", apart ? "true" : "false");
        MPI_Win_allocate_shared(rank ? 0 : 8, 1, hints, host, &own, &win), MPI_Info_free(&hints);
        MPI_Comm_size(host, &ranks);
        if (ranks == 2) {
            MPI_Win_shared_query(win, 0, &bytes, &unit, &first), MPI_Win_shared_query(win, 1, &bytes, &unit, &second);
            EXPECT(first && bytes == 0 && second == (apart ? NULL : first + 8));
        }
        MPI_Win_free(&win);
    }
    MPI_Comm_free(&host);
}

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
    for (long i = 0; i < 2; i++)
        MPI_Fetch_and_op(&sent, &old, MPI_LONG, peer, 0, MPI_SUM, win), MPI_Win_flush(peer, win), EXPECT(old == 5 * i);
    MPI_Fetch_and_op(&sent, &old, MPI_LONG, MPI_PROC_NULL, 99, MPI_SUM, win), EXPECT(old == 5);
    MPI_Put(&sent, 1, MPI_LONG, MPI_PROC_NULL, 99, 1, MPI_LONG, win);
    MPI_Win_unlock_all(win);

    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_LOCKTYPE, MPI_Win_lock(0, peer, 0, win));
    REFUSED(MPI_ERR_ASSERT, MPI_Win_fence(1, win));
    REFUSED(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, &sent, sizeof sent));
    MPI_Win_free(&win), MPI_Free_mem(cells);
    EXPECT(win == MPI_WIN_NULL);
    derived_datatypes_choose_elements_on_both_sides();
    an_empty_part_has_an_address_only_where_parts_adjoin();
    return end();
}
