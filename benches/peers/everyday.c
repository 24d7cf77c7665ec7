// The calls in which applications spend their time, on any MPI library. Prints "row<TAB>microseconds", and
// then a cache line's round trip before and after the row: a virtual machine's cores move, which changes a row up to 4 times.
// Usage: SEED=N everyday [ROW_PREFIX...]. The seed draws each row's size from its band, so no size is special.
// As in a real program, senders write what they send and receivers read what came. Every step checks it.
#include "distance.h"
#include "rows.h"
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { KiB = 1024, MiB = 1024 * KiB, CAPACITY = 32 * MiB, BATCHES = 5, DEPTH = 512, LINE = 8 };
static const double BATCH_SECONDS = 0.012;
#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

typedef struct {
    const char *name;
    void (*open)(void), (*step)(void), (*close)(void);
    int least, most; // the band, in bytes
} Row;

static const Row *row;
static int rank, peer, n; // n doubles
static double *out, *in, stamp; // the stamp is new in every step, and alike on both ranks
static MPI_Datatype type;
static MPI_Request requests[DEPTH];
static MPI_Comm ring;
static MPI_Win win;
static int order[DEPTH], *places;
static unsigned long state;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}
static double draw(void) { return (double)((state = state * 6364136223846793005UL + 1442695040888963407UL) >> 11) / (1UL << 53); }
static void expect(double got, double right) {
    if (got != right) fprintf(stderr, "%s: got %g, not %g\n", row->name, got, right), MPI_Abort(WORLD, 1);
}
static void produce(double *at, int count) { for (int i = 0; i < count; i += LINE) at[i] = stamp; }
static void consume(const double *at, int count, double right) { for (int i = 0; i < count; i += LINE) expect(at[i], right); }
static void nothing(void) {}
static void wait_all(int count) { MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); }

// Messages
static void give(void) { produce(out, n), MPI_Send(out, n, MPI_DOUBLE, peer, 0, WORLD); }
static void take(void) { MPI_Recv(in, n, MPI_DOUBLE, peer, 0, WORLD, IGNORE), consume(in, n, stamp); }
static void ping_pong(void) { rank == 0 ? (give(), take()) : (take(), give()); }
static void swap(int count, MPI_Datatype of) {
    MPI_Irecv(in, count, of, peer, 0, WORLD, &requests[0]);
    MPI_Isend(out, count, of, peer, 0, WORLD, &requests[1]);
    wait_all(2);
}
static void exchange(void) { produce(out, n), swap(n, MPI_DOUBLE), consume(in, n, stamp); }
static void stream(void) { // 26 neighbours' worth of messages, each way
    for (int i = 0; i < 26; i++) MPI_Irecv(in + i * n, n, MPI_DOUBLE, peer, i, WORLD, &requests[i]);
    for (int i = 0; i < 26; i++) produce(out + i * n, n), MPI_Isend(out + i * n, n, MPI_DOUBLE, peer, i, WORLD, &requests[26 + i]);
    wait_all(52);
    for (int i = 0; i < 26; i++) consume(in + i * n, n, stamp);
}
static void take_unknown(void) {
    MPI_Status status;
    int count;
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status), MPI_Get_count(&status, MPI_DOUBLE, &count);
    MPI_Recv(in, count, MPI_DOUBLE, status.MPI_SOURCE, status.MPI_TAG, WORLD, IGNORE), consume(in, n, stamp);
}
static void probed(void) { rank == 0 ? (give(), take_unknown()) : (take_unknown(), give()); }
static void shuffle(void) {
    for (int i = 0; i < DEPTH; i++) {
        int j = draw() * (i + 1);
        order[i] = order[j], order[j] = i;
    }
}
static void deep_queue(void) { // many receives, matched out of order
    for (int i = 0; i < DEPTH; i++)
        if (rank == 1) MPI_Irecv(in + i * n, n, MPI_DOUBLE, 0, i, WORLD, &requests[i]);
        else produce(out + i * n, n), MPI_Isend(out + i * n, n, MPI_DOUBLE, 1, order[i], WORLD, &requests[i]);
    wait_all(DEPTH);
    for (int i = 0; rank == 1 && i < DEPTH; i++) consume(in + i * n, n, stamp);
    MPI_Barrier(WORLD);
}

// Halos with derived types. places[] lists one element of each block, for the check.
static int blocks;
static void commit(void) { MPI_Type_commit(&type); }
static void free_type(void) { MPI_Type_free(&type); }
static void strided(int length, int stride) {
    blocks = n / length;
    for (int i = 0; i < blocks; i++) places[i] = i * stride;
    MPI_Type_vector(blocks, length, stride, MPI_DOUBLE, &type), commit();
}
static void column(void) { strided(1, 66); }
static void rows(void) { strided(24, 130); }
static void face(void) { // two layers of a cube, across its fastest axis
    int edge = sqrt(n / 2), sizes[] = {edge + 4, edge + 4, edge + 4}, part[] = {edge, edge, 2}, start[] = {2, 2, 2};
    blocks = edge * edge;
    for (int i = 0; i < blocks; i++) places[i] = ((i / edge + 2) * (edge + 4) + i % edge + 2) * (edge + 4) + 2;
    MPI_Type_create_subarray(3, sizes, part, start, MPI_ORDER_C, MPI_DOUBLE, &type), commit();
}
static void mesh(void) { // three unknowns at scattered nodes
    blocks = n / 3;
    for (int i = 0, at = 0; i < blocks; i++) places[i] = at += 3 * (1 + (int)(draw() * 8));
    MPI_Type_create_indexed_block(blocks, 3, places, MPI_DOUBLE, &type), commit();
}
static void particles(void) { // a position and an id, out of a record of 80 bytes
    MPI_Datatype fields, record;
    MPI_Type_create_struct(2, (int[]){3, 1}, (MPI_Aint[]){0, 72}, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &fields);
    MPI_Type_create_resized(fields, 0, 80, &record);
    blocks = n * 8 / 28;
    for (int i = 0; i < blocks; i++) places[i] = i * 10;
    MPI_Type_contiguous(blocks, record, &type), commit();
    MPI_Type_free(&fields), MPI_Type_free(&record);
}
static void produce_blocks(void) { for (int i = 0; i < blocks; i++) out[places[i]] = stamp; }
static void consume_blocks(void) { for (int i = 0; i < blocks; i++) expect(in[places[i]], stamp); }
static void halo(void) { produce_blocks(), swap(1, type), consume_blocks(); }

// Blocking collectives
static void allreduce(void) {
    produce(out, n), MPI_Allreduce(out, in, n, MPI_DOUBLE, MPI_SUM, WORLD), consume(in, n, 2 * stamp);
}
static void allreduce_in_place(void) {
    produce(in, n), MPI_Allreduce(MPI_IN_PLACE, in, n, MPI_DOUBLE, MPI_MAX, WORLD), consume(in, n, stamp);
}
static void minloc(void) {
    struct { double value; int owner; } mine = {stamp - rank, rank}, least;
    MPI_Allreduce(&mine, &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, WORLD), expect(least.value + least.owner, stamp);
}
static int root(void) { return (long)stamp & 1; }
static void bcast(void) {
    if (rank == root()) produce(in, n);
    MPI_Bcast(in, n, MPI_DOUBLE, root(), WORLD), consume(in, n, stamp);
}
static void reduce(void) {
    produce(out, n), MPI_Reduce(out, in, n, MPI_DOUBLE, MPI_SUM, root(), WORLD);
    if (rank == root()) consume(in, n, 2 * stamp);
}
static void allgatherv(void) {
    int counts[] = {n, n / 2 + 1}, starts[] = {0, n};
    produce(out, n), MPI_Allgatherv(out, counts[rank], MPI_DOUBLE, in, counts, starts, MPI_DOUBLE, WORLD);
    consume(in + starts[peer], counts[peer], stamp);
}
static void alltoallv(void) {
    int counts[] = {n, n}, starts[] = {0, n};
    produce(out + peer * n, n), MPI_Alltoallv(out, counts, starts, MPI_DOUBLE, in, counts, starts, MPI_DOUBLE, WORLD);
    consume(in + peer * n, n, stamp);
}
static void reduce_scatter(void) {
    produce(out, n), produce(out + n, n);
    MPI_Reduce_scatter_block(out, in, n, MPI_DOUBLE, MPI_SUM, WORLD), consume(in, n, 2 * stamp);
}
static void make_ring(void) { MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){1}, 0, &ring); }
static void free_ring(void) { MPI_Comm_free(&ring); }
static void neighbours(void) {
    produce(out, n), produce(out + n, n), MPI_Neighbor_alltoall(out, n, MPI_DOUBLE, in, n, MPI_DOUBLE, ring);
    consume(in, n, stamp), consume(in + n, n, stamp);
}

// Patches of a distributed array, on the program's own memory
static void expose(void) { rows(), MPI_Win_create(out, CAPACITY, 8, MPI_INFO_NULL, WORLD, &win), MPI_Win_lock_all(0, win); }
static void hide(void) { MPI_Win_unlock_all(win), MPI_Win_free(&win), free_type(); }
static void meet(void) { MPI_Win_sync(win), MPI_Barrier(WORLD), MPI_Win_sync(win); }
static void get_patch(void) {
    produce_blocks(), meet();
    MPI_Get(in, 1, type, peer, 0, 1, type, win), MPI_Win_flush(peer, win), consume_blocks(), meet();
}
static void add_patch(void) {
    for (int i = 0; i < blocks; i++) in[places[i]] = stamp, out[places[i]] = 1;
    meet(), MPI_Accumulate(in, 1, type, peer, 0, 1, type, MPI_SUM, win), MPI_Win_flush(peer, win), meet();
    for (int i = 0; i < blocks; i++) expect(out[places[i]], stamp + 1);
}

// Objects that libraries make and free as they go, each used once
static void use_and_free(MPI_Comm comm) {
    MPI_Allreduce(&stamp, in, 1, MPI_DOUBLE, MPI_SUM, comm), expect(*in, 2 * stamp), MPI_Comm_free(&comm);
}
static void comm_dup(void) { MPI_Comm_dup(WORLD, &ring), use_and_free(ring); }
static void comm_split(void) { MPI_Comm_split(WORLD, 0, -rank, &ring), use_and_free(ring); }
static void type_once(void) { rows(), halo(), free_type(); }
static void window_once(void) {
    MPI_Win_create(in, n * 8, 8, MPI_INFO_NULL, WORLD, &win), MPI_Win_fence(0, win);
    produce(out, n), MPI_Put(out, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, win);
    MPI_Win_fence(0, win), MPI_Win_free(&win), consume(in, n, stamp);
}

static const Row ROWS[] = {
    {"p2p_pingpong_tiny", nothing, ping_pong, nothing, 8, 256},
    {"p2p_pingpong_small", nothing, ping_pong, nothing, 256, 4 * KiB},
    {"p2p_pingpong_medium", nothing, ping_pong, nothing, 4 * KiB, 64 * KiB},
    {"p2p_pingpong_large", nothing, ping_pong, nothing, 64 * KiB, 8 * MiB},
    {"p2p_exchange_small", nothing, exchange, nothing, 64, 4 * KiB},
    {"p2p_exchange_medium", nothing, exchange, nothing, 4 * KiB, 64 * KiB},
    {"p2p_exchange_large", nothing, exchange, nothing, 64 * KiB, 8 * MiB},
    {"p2p_stream_small", nothing, stream, nothing, 8, KiB},
    {"p2p_stream_medium", nothing, stream, nothing, 2 * KiB, 128 * KiB},
    {"p2p_probed", nothing, probed, nothing, 64, 16 * KiB},
    {"p2p_deep_queue", shuffle, deep_queue, nothing, 8, 256},
    {"type_column", column, halo, free_type, 2 * KiB, 64 * KiB},
    {"type_rows", rows, halo, free_type, 8 * KiB, MiB},
    {"type_face", face, halo, free_type, 8 * KiB, 256 * KiB},
    {"type_mesh", mesh, halo, free_type, 4 * KiB, 256 * KiB},
    {"type_particles", particles, halo, free_type, 4 * KiB, MiB},
    {"coll_allreduce_tiny", nothing, allreduce, nothing, 8, 128},
    {"coll_allreduce_small", nothing, allreduce, nothing, 256, 8 * KiB},
    {"coll_allreduce_medium", nothing, allreduce_in_place, nothing, 8 * KiB, 256 * KiB},
    {"coll_allreduce_large", nothing, allreduce, nothing, 256 * KiB, 16 * MiB},
    {"coll_minloc", nothing, minloc, nothing, 8, 8},
    {"coll_bcast_small", nothing, bcast, nothing, 8, 4 * KiB},
    {"coll_bcast_large", nothing, bcast, nothing, 16 * KiB, 4 * MiB},
    {"coll_reduce", nothing, reduce, nothing, KiB, MiB},
    {"coll_allgatherv", nothing, allgatherv, nothing, 256, 256 * KiB},
    {"coll_alltoallv_small", nothing, alltoallv, nothing, 8, 4 * KiB},
    {"coll_alltoallv_large", nothing, alltoallv, nothing, 16 * KiB, 4 * MiB},
    {"coll_reduce_scatter", nothing, reduce_scatter, nothing, KiB, MiB},
    {"coll_neighbours", make_ring, neighbours, free_ring, 256, 64 * KiB},
    {"patch_get", expose, get_patch, hide, 2 * KiB, 256 * KiB},
    {"patch_accumulate", expose, add_patch, hide, 2 * KiB, 256 * KiB},
    {"once_comm_dup", nothing, comm_dup, nothing, 8, 8},
    {"once_comm_split", nothing, comm_split, nothing, 8, 8},
    {"once_type", nothing, type_once, nothing, 2 * KiB, 32 * KiB},
    {"once_window", nothing, window_once, nothing, KiB, 256 * KiB},
};

// Seconds per step, as rank 0 saw them.
static double batch(long steps) {
    MPI_Barrier(WORLD);
    double start = now();
    for (long i = 0; i < steps; i++) stamp++, row->step();
    MPI_Barrier(WORLD);
    return (now() - start) / steps;
}

static long steps_per_batch(void) {
    for (long steps = 2;; steps *= 2) {
        int enough = batch(steps) * steps > BATCH_SECONDS;
        MPI_Bcast(&enough, 1, MPI_INT, 0, WORLD);
        if (enough) return steps;
    }
}

int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    if (size != 2) fprintf(stderr, "everyday needs exactly 2 ranks\n"), MPI_Abort(WORLD, 2);
    peer = 1 - rank;
    out = malloc(CAPACITY), in = malloc(CAPACITY), places = malloc(CAPACITY / 8);
    for (long i = 0; i < CAPACITY / 8; i++) out[i] = in[i] = 1;

    for (row = ROWS; row < ROWS + sizeof ROWS / sizeof *ROWS; row++) {
        if (!selected(row->name, argc, argv)) continue;
        long seed = getenv("SEED") ? atol(getenv("SEED")) : 1;
        state = row - ROWS, draw();
        double place = fmod(draw() + 0.6180339887 * seed, 1); // seeds in a row spread evenly over the band
        n = row->least * pow((double)row->most / row->least, place) / 8;
        double seconds[BATCHES];
        row->open();
        batch(2);
        long steps = steps_per_batch();
        double before = distance(rank);
        for (int i = 0; i < BATCHES; i++) seconds[i] = batch(steps);
        double after = distance(rank);
        row->close();
        qsort(seconds, BATCHES, sizeof *seconds, ascending);
        if (rank == 0) printf("%s\t%.4f\t%.3f\t%.3f\n", row->name, 1e6 * seconds[BATCHES / 2], before, after), fflush(stdout);
        if (rank == 0 && getenv("SIZES")) printf("  %d bytes\n", 8 * n);
    }
    MPI_Finalize();
    return 0;
}
