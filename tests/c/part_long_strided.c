// ranks: 2
// Long partitions with gaps on either side, or on both, arrive whole, and no rank makes a packed copy of all of them.
#include "check.h"
#include <sys/resource.h>
enum { PARTS = 7, ROWS = PARTS * 67, ROW = 5003, PITCH = ROW + 5 };
static long matrix[ROWS * PITCH];

static long peak_kib(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage), usage.ru_maxrss;
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Datatype rows[2];
    MPI_Type_contiguous(ROW, MPI_LONG, &rows[0]), MPI_Type_commit(&rows[0]);
    MPI_Type_create_resized(rows[0], 0, PITCH * sizeof(long), &rows[1]), MPI_Type_commit(&rows[1]);
    long before = 0;
    for (int gaps = 0; gaps < 4; gaps++) {
        int has_gaps = gaps >> rank & 1, pitch = has_gaps ? PITCH : ROW;
        MPI_Request request;
        if (rank == 0) MPI_Psend_init(matrix, PARTS, ROWS / PARTS, rows[has_gaps], 1, 0, WORLD, MPI_INFO_NULL, &request);
        else MPI_Precv_init(matrix, PARTS, ROWS / PARTS, rows[has_gaps], 0, 0, WORLD, MPI_INFO_NULL, &request);
        for (int round = 0; round < 2; round++) {
            for (long at = 0; at < ROWS * PITCH; at++) matrix[at] = rank ? -1 : at / pitch * ROW + at % pitch + round;
            MPI_Start(&request);
            for (int part = 0; rank == 0 && part < PARTS; part++) MPI_Pready(part * 3 % PARTS, request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            for (long at = 0; rank == 1 && at < ROWS * PITCH; at++) {
                int is_sent = at % pitch < ROW && at / pitch < ROWS;
                CHECK(matrix[at] == (is_sent ? at / pitch * ROW + at % pitch + round : -1), "wrong data");
            }
        }
        MPI_Request_free(&request);
        if (gaps == 0) before = peak_kib();
    }
    CHECK(peak_kib() - before < (long)sizeof matrix / 1024 / 2, "the partitions were packed whole");
    return end();
}
