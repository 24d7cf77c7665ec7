// ranks: 3
// Each collective in its blocking, nonblocking and persistent form, and on topologies and intercommunicators.
#include "abi.h"

static int in[9], out[9];
static const int ones[] = {1, 1, 1}, backwards[] = {2, 1, 0}, bytes_backwards[] = {8, 4, 0};
static const MPI_Datatype ints[] = {MPI_INT, MPI_INT, MPI_INT};

// Element i of rank r starts as 10 r + i, in both buffers.
#define FORMS(Name, name, holds, ...) \
    for (int form = 0; form < 3; form++) { \
        MPI_Request request = MPI_REQUEST_NULL; \
        for (int i = 0; i < 9; i++) in[i] = out[i] = 10 * rank + i; \
        if (form == 0) MPI_##Name(__VA_ARGS__); \
        if (form == 1) MPI_I##name(__VA_ARGS__, &request); \
        if (form == 2) MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request); \
        MPI_Wait(&request, MPI_STATUS_IGNORE); \
        if (form == 2) MPI_Request_free(&request); \
        EXPECT(holds); \
    }

static void keep_left(void *left, void *right, int *count, MPI_Datatype *type) {
    EXPECT(*type == MPI_INT);
    memcpy(right, left, *count * sizeof(int));
}

static void among_all(void) {
    MPI_Op left;
    MPI_Op_create(keep_left, 0, &left);
    FORMS(Barrier, barrier, request == MPI_REQUEST_NULL, WORLD)
    FORMS(Bcast, bcast, out[1] == 21, out, 2, MPI_INT, 2, WORLD)
    FORMS(Gather, gather, rank != 1 || out[4] == 20, in, 2, MPI_INT, out, 2, MPI_INT, 1, WORLD)
    FORMS(Gatherv, gatherv, rank || out[0] == 20, in, 1, MPI_INT, out, ones, backwards, MPI_INT, 0, WORLD)
    FORMS(Scatter, scatter, out[0] == 10 + 2 * rank, in, 2, MPI_INT, out, 2, MPI_INT, 1, WORLD)
    FORMS(Scatterv, scatterv, out[0] == 2 - rank, in, ones, backwards, MPI_INT, out, 1, MPI_INT, 0, WORLD)
    FORMS(Allgather, allgather, out[2] == 22, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 1, MPI_INT, WORLD)
    FORMS(Allgatherv, allgatherv, out[0] == 20, in, 1, MPI_INT, out, ones, backwards, MPI_INT, WORLD)
    FORMS(Alltoall, alltoall, out[2] == 20 + rank, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 1, MPI_INT, WORLD)
    FORMS(Alltoallv, alltoallv, out[0] == 22 - rank, in, ones, backwards, MPI_INT, out, ones, backwards, MPI_INT, WORLD)
    FORMS(Alltoallw, alltoallw, out[0] == 22 - rank, in, ones, bytes_backwards, ints, out, ones, bytes_backwards, ints,
          WORLD)
    FORMS(Reduce, reduce, rank != 2 || out[1] == 1, in, out, 2, MPI_INT, left, 2, WORLD)
    FORMS(Allreduce, allreduce, out[1] == 33, MPI_IN_PLACE, out, 2, MPI_INT, MPI_SUM, WORLD)
    FORMS(Reduce_scatter, reduce_scatter, out[0] == 20 + rank, in, out, ones, MPI_INT, MPI_MAX, WORLD)
    FORMS(Reduce_scatter_block, reduce_scatter_block, out[0] == 30 + 6 * rank, MPI_IN_PLACE, out, 2, MPI_INT, MPI_SUM,
          WORLD)
    FORMS(Scan, scan, out[0] == 5 * rank * (rank + 1), in, out, 1, MPI_INT, MPI_SUM, WORLD)
    FORMS(Exscan, exscan, out[0] == 5 * rank * (rank - 1), in, out, 1, MPI_INT, MPI_SUM, WORLD)
    MPI_Op_free(&left);
    MPI_Allgatherv_c(in, 1, MPI_INT, out, (MPI_Count[]){1, 1, 1}, (MPI_Aint[]){4, 2, 0}, MPI_INT, WORLD);
    EXPECT(out[0] == 20 && out[2] == 10 && out[4] == 0);
}

static void with_gaps(void) {
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends), MPI_Type_commit(&ends);
    FORMS(Bcast, bcast, out[1] == 10 * rank + 1 && out[2] == 12, out, 1, ends, 1, WORLD)
    FORMS(Allgather, allgather, out[6] == 20 && out[7] == 10 * rank + 7 && out[8] == 21, in, 2, MPI_INT, out, 1, ends,
          WORLD)
    FORMS(Allreduce, allreduce, out[1] == 10 * rank + 1 && out[5] == 45, in, out, 2, ends, MPI_SUM, WORLD)
    MPI_Type_free(&ends);
}

// Each rank sends to the next, round a ring.
static void along_edges(void) {
    MPI_Comm ring;
    int before = (rank + 2) % 3, after = (rank + 1) % 3, kind;
    MPI_Dist_graph_create(WORLD, 1, &rank, ones, &after, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring);
    MPI_Topo_test(ring, &kind), EXPECT(kind == MPI_DIST_GRAPH);
    FORMS(Neighbor_allgatherv, neighbor_allgatherv, out[2] == 10 * before, in, 1, MPI_INT, out, ones, backwards, MPI_INT,
          ring)
    FORMS(Neighbor_alltoallw, neighbor_alltoallw, out[0] == 10 * before + 1, in, ones, (MPI_Aint[]){4}, ints, out, ones,
          (MPI_Aint[]){0}, ints, ring)
    MPI_Comm_free(&ring);
}

static void among_neighbours(void) {
    MPI_Comm line;
    int below, above;
    MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){0}, 0, &line), MPI_Cart_shift(line, 0, 1, &below, &above);
    EXPECT(below == (rank ? rank - 1 : MPI_PROC_NULL));
    FORMS(Neighbor_allgather, neighbor_allgather, out[0] == (rank ? 10 * below : 0), in, 1, MPI_INT, out, 1, MPI_INT, line)
    FORMS(Neighbor_alltoall, neighbor_alltoall, out[0] == (rank ? 10 * below + 1 : 0), in, 1, MPI_INT, out, 1, MPI_INT,
          line)
    FORMS(Neighbor_alltoallv, neighbor_alltoallv, out[1] == (rank == 2 ? 21 : 10 * above + 2), in, ones, backwards,
          MPI_INT, out, ones, backwards, MPI_INT, line)
    MPI_Comm_free(&line);
}

// Ranks 0 and 1 face rank 2.
static void between_groups(void) {
    MPI_Comm side, across, merged;
    int far = rank == 2, place, root = far ? 1 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Comm_split(WORLD, far, 0, &side), MPI_Intercomm_create(side, 0, WORLD, far ? 0 : 2, 5, &across);
    FORMS(Bcast, bcast, out[0] == (rank ? 10 : 0), out, 1, MPI_INT, root, across)
    FORMS(Gather, gather, rank != 1 || out[0] == 20, in, 1, MPI_INT, out, 1, MPI_INT, root, across)
    FORMS(Allreduce, allreduce, out[1] == (far ? 12 : 21), in, out, 2, MPI_INT, MPI_SUM, across)
    FORMS(Alltoall, alltoall, out[0] == (far ? 0 : 20 + rank), in, 1, MPI_INT, out, 1, MPI_INT, across)
    MPI_Intercomm_merge(across, !far, &merged), MPI_Comm_rank(merged, &place);
    EXPECT(place == (rank + 1) % 3);
    MPI_Comm_free(&merged), MPI_Comm_free(&across), MPI_Comm_free(&side);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    among_all();
    with_gaps();
    along_edges();
    among_neighbours();
    between_groups();
    return end();
}
