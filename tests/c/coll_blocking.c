// ranks: 4
// Blocking collectives are right among 2, 3 and 4 ranks, whatever their counts, and whichever rank is late.
#include <string.h>

#include "check.h"

enum { MOST = 4, ROOM = 70001, ROUNDS = 48 };
// The lengths lie on both sides of a packet's, of the eager limits and of a piece of a reduction.
static const int LENGTHS[] = {1, 3, 4, 57, 700, 2100, 9000, 17000, ROOM};
static long in[MOST * ROOM], out[MOST * ROOM];
static MPI_Comm comm;
static int me, ranks, turn;

static long value(int from, int to, int index) { return ((turn * 8L + from) * 8 + to) * ROOM + index; }

static long sum(int to, int index) {
    long total = 0;
    for (int from = 0; from < ranks; from++) total += value(from, to, index);
    return total;
}

static void fill(long *data, int to, int count) {
    for (int i = 0; i < count; i++) data[i] = value(me, to, i);
}

static void expect(const long *data, int from, int to, int count, const char *call) {
    for (int i = 0; i < count; i++) CHECK(data[i] == (from < 0 ? sum(to, i) : value(from, to, i)), call);
}

// Now and then a rank comes so late that its peers give up polling, or find its packets there already.
static void straggle(int call) {
    if ((turn * 7 + call) % 29 == me) away(1);
}

// For some rounds in a row the counts change, but the same ones are 0.
static int count(int from, int to, int len) {
    return (from + 2 * to + turn / 8) % 5 == 0 ? 0 : len - (from * 3 + to + turn) % (len / 2 + 1);
}

static void exchanges(int len) {
    int sends[MOST], receives[MOST], starts[MOST];
    for (int r = 0; r < ranks; r++) {
        sends[r] = count(me, r, len), receives[r] = count(r, me, len), starts[r] = (ranks - 1 - r) * len;
        fill(out + starts[r], r, sends[r]), memset(in + starts[r], -1, len * sizeof *in);
    }
    straggle(0), MPI_Alltoallv(out, sends, starts, MPI_LONG, in, receives, starts, MPI_LONG, comm);
    for (int r = 0; r < ranks; r++) {
        expect(in + starts[r], r, me, receives[r], "alltoallv");
        CHECK(receives[r] == len || in[starts[r] + receives[r]] == -1, "alltoallv wrote behind a block");
        receives[r] = count(r, 0, len);
    }
    fill(turn % 2 ? in + starts[me] : out, 7, receives[me]);
    straggle(1), MPI_Allgatherv(turn % 2 ? MPI_IN_PLACE : out, receives[me], MPI_LONG, in, receives, starts, MPI_LONG, comm);
    for (int r = 0; r < ranks; r++) expect(in + starts[r], r, 7, receives[r], "allgatherv");

    fill(in, 6, len), straggle(2), MPI_Bcast(in, len, MPI_LONG, turn % ranks, comm);
    expect(in, turn % ranks, 6, len, "bcast");
}

static void reductions(int len) {
    int in_place = turn / 2 % 2, root = turn % ranks, shares[MOST];
    long *input = in_place ? in : out;
    void *given = in_place ? MPI_IN_PLACE : out;
    fill(input, 0, len), straggle(3), MPI_Allreduce(given, in, len, MPI_LONG, MPI_SUM, comm);
    expect(in, -1, 0, len, "allreduce");

    fill(input, 1, len), straggle(4), MPI_Reduce(me == root ? given : input, me == root ? in : NULL, len, MPI_LONG, MPI_SUM, root, comm);
    expect(in, -1, 1, me == root ? len : 0, "reduce");

    for (int r = 0, at = 0; r < ranks; at += shares[r++]) fill(input + at, r, shares[r] = count(r, 1, len));
    straggle(5), MPI_Reduce_scatter(given, in, shares, MPI_LONG, MPI_SUM, comm);
    expect(in, -1, me, shares[me], "reduce_scatter");
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    for (ranks = 2; ranks <= MOST; ranks++) {
        MPI_Comm_split(WORLD, rank < ranks ? 0 : MPI_UNDEFINED, -rank, &comm);
        if (comm == MPI_COMM_NULL) continue;
        MPI_Comm_rank(comm, &me);
        for (const int *len = LENGTHS; len < LENGTHS + sizeof LENGTHS / sizeof *LENGTHS; len++)
            for (turn = 0; turn < (*len > 1000 ? 4 : ROUNDS); turn++) exchanges(*len), reductions(*len);
        MPI_Comm_free(&comm);
    }
    return end();
}
