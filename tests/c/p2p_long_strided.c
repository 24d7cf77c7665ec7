// ranks: 2
// A long message with gaps on either side, or on both, arrives whole, and no rank makes a packed copy of all of it.
#include "check.h"
#include <sys/resource.h>
enum { ROWS = 701, ROW = 5003, PITCH = ROW + 5 };
static long matrix[ROWS * PITCH];

static long peak_kib(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage), usage.ru_maxrss;
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Datatype layouts[2];
    MPI_Type_contiguous(ROWS * ROW, MPI_LONG, &layouts[0]), MPI_Type_commit(&layouts[0]);
    MPI_Type_vector(ROWS, ROW, PITCH, MPI_LONG, &layouts[1]), MPI_Type_commit(&layouts[1]);
    long before = 0;
    for (int gaps = 0; gaps < 4; gaps++) {
        int has_gaps = gaps >> rank & 1, pitch = has_gaps ? PITCH : ROW;
        for (long at = 0; at < ROWS * PITCH; at++) matrix[at] = rank ? -1 : at / pitch * ROW + at % pitch;
        if (rank == 0) MPI_Send(matrix, 1, layouts[has_gaps], 1, 0, WORLD);
        else MPI_Recv(matrix, 1, layouts[has_gaps], 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (long at = 0; rank == 1 && at < ROWS * PITCH; at++) {
            int is_sent = at % pitch < ROW && at / pitch < ROWS;
            CHECK(matrix[at] == (is_sent ? at / pitch * ROW + at % pitch : -1), "wrong data");
        }
        if (gaps == 0) before = peak_kib();
    }
    CHECK(peak_kib() - before < (long)sizeof matrix / 1024 / 2, "the message was packed whole");
    return end();
}
