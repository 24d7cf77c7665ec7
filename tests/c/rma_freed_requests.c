// ranks: 2
// Ten million Rputs whose requests are freed at once, with no flush between them, leave memory flat.
#include "check.h"

#include <sys/resource.h>

enum { COUNT = 10 * 1000 * 1000, SLACK_KIB = 1024 };

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

int main(void) {
    static long cell, seven = 7;
    long warm = 0;
    MPI_Win win;
    MPI_Request request;
    begin(MPI_THREAD_SINGLE);
    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(0, win);
    for (int i = 0; rank == 0 && i < COUNT; i++) {
        MPI_Rput(&seven, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win, &request);
        MPI_Request_free(&request);
        if (i == COUNT / 10) warm = peak_kib();
    }
    CHECK(rank != 0 || peak_kib() - warm < SLACK_KIB, "freed requests took memory");
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    CHECK(rank != 1 || cell == seven, "the puts were lost");
    return end();
}
