// ranks: 3
// A receive count may be larger than what is sent, and the rest of the buffer stays as it is. MPI_PROC_NULL may be a
// neighbour in a distributed graph.
#include "check.h"

enum { RANKS = 3, MOST = 60000 };
static int out[RANKS * MOST], in[2 * RANKS * MOST], room, stride;

static void clear(void) {
    for (int i = 0; i < RANKS * room * stride; i++) in[i] = -1;
}

// A block holds `count` elements of a rank's, from its element `first` on, and nothing else.
static void expect(int block, int from, int first, int count, const char *call) {
    for (int i = 0; i < room * stride; i++) {
        int sent = i % stride == 0 && i / stride < count;
        CHECK(in[block * room * stride + i] == (sent ? from + RANKS * (first + i / stride) : -1), call);
    }
}

static void exchange(int n, MPI_Datatype type, MPI_Comm chain) {
    int counts[] = {n, 0, n / 2}, same[] = {n, n, n}, starts[] = {0, n, 2 * n};
    int rooms[] = {room, room, room}, places[] = {0, room, 2 * room};
    clear(), MPI_Scatter(out, n, MPI_INT, in, room, type, 1, WORLD);
    expect(0, 1, rank * n, n, "scatter");
    clear(), MPI_Scatterv(out, counts, starts, MPI_INT, in, room, type, 0, WORLD);
    expect(0, 0, rank * n, counts[rank], "scatterv");
    clear(), MPI_Gather(out, n, MPI_INT, in, room, type, 2, WORLD);
    for (int i = 0; i < RANKS && rank == 2; i++) expect(i, i, 0, n, "gather");
    clear(), MPI_Gatherv(out, counts[rank], MPI_INT, in, rooms, places, type, 2, WORLD);
    for (int i = 0; i < RANKS && rank == 2; i++) expect(i, i, 0, counts[i], "gatherv");
    clear(), MPI_Allgather(out, n, MPI_INT, in, room, type, WORLD);
    for (int i = 0; i < RANKS; i++) expect(i, i, 0, n, "allgather");
    clear(), MPI_Allgatherv(out, counts[rank], MPI_INT, in, rooms, places, type, WORLD);
    for (int i = 0; i < RANKS; i++) expect(i, i, 0, counts[i], "allgatherv");
    clear(), MPI_Alltoall(out, n, MPI_INT, in, room, type, WORLD);
    for (int i = 0; i < RANKS; i++) expect(i, i, rank * n, n, "alltoall");
    clear(), MPI_Alltoallv(out, counts, starts, MPI_INT, in, rooms, places, type, WORLD);
    for (int i = 0; i < RANKS; i++) expect(i, i, rank * n, counts[rank], "alltoallv");
    clear(), MPI_Neighbor_allgatherv(out, counts[rank], MPI_INT, in, rooms, places, type, chain);
    expect(0, rank - 1, 0, rank > 0 ? counts[rank - 1] : 0, "neighbour before");
    expect(1, rank + 1, 0, rank < 2 ? counts[rank + 1] : 0, "neighbour after");
    MPI_Request plan;
    MPI_Scatterv_init(out, same, starts, MPI_INT, in, room, type, 0, WORLD, MPI_INFO_NULL, &plan);
    for (int late = 0; late < 2; late++) {
        clear(), away(rank == late ? 3 : 0);
        MPI_Start(&plan), MPI_Wait(&plan, MPI_STATUS_IGNORE);
        expect(0, 0, rank * n, n, "persistent scatterv");
    }
    MPI_Request_free(&plan);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    for (int i = 0; i < RANKS * MOST; i++) out[i] = rank + RANKS * i;
    int around[] = {rank > 0 ? rank - 1 : MPI_PROC_NULL, rank < 2 ? rank + 1 : MPI_PROC_NULL}, two = 2;
    int weights[] = {1, 1}, sources[2], destinations[2], degrees[2], weighted;
    MPI_Comm chain, declared;
    MPI_Dist_graph_create_adjacent(WORLD, 2, around, weights, 2, around, weights, MPI_INFO_NULL, 0, &chain);
    MPI_Dist_graph_neighbors(chain, 2, sources, weights, 2, destinations, weights);
    CHECK(sources[0] == around[0] && destinations[1] == around[1], "wrong neighbours");
    MPI_Dist_graph_create(WORLD, 1, &rank, &two, around, weights, MPI_INFO_NULL, 0, &declared);
    MPI_Dist_graph_neighbors_count(declared, &degrees[0], &degrees[1], &weighted);
    CHECK(degrees[0] == 1 + (rank == 1) && degrees[1] == 2, "wrong degrees");

    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    // Short data and room, short data in long room, and long data and room.
    static const int lengths[][2] = {{4, 9}, {3000, MOST}, {40000, MOST}};
    for (int i = 0; i < 6; i++) {
        room = lengths[i / 2][1], stride = 1 + i % 2;
        exchange(lengths[i / 2][0], stride == 1 ? MPI_INT : spaced, chain);
    }

    // Types that differ, but give the same bytes.
    long sum = 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, (MPI_Datatype[]){MPI_LONG, MPI_INT64_T, MPI_UINT64_T}[rank], MPI_SUM, WORLD);
    sum *= rank == 0;
    MPI_Bcast(&sum, rank ? sizeof sum : 1, (MPI_Datatype[]){MPI_LONG, MPI_BYTE, MPI_PACKED}[rank], 0, WORLD);
    CHECK(sum == RANKS, "wrong sum");
    return end();
}
