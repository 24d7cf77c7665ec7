// ranks: 2
// A predefined reduction rounds as the thread that started it would, also on the progress thread, and never traps there.
#define _GNU_SOURCE
#include "check.h"
#include <fenv.h>
#include <float.h>
#include <math.h>

// The first rank is away when the second's data comes, and has another mode by then.
static void sum(void *data, int count, MPI_Datatype type, int rounding) {
    MPI_Request request;
    if (rank == 1) away(10);
    fesetround(rounding);
    MPI_Iallreduce(MPI_IN_PLACE, data, count, type, MPI_SUM, WORLD, &request);
    fesetround(FE_TONEAREST);
    if (rank == 0) away(40);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(fegetround() == FE_TONEAREST, "the caller's mode has changed");
}

int main(void) {
    // The progress thread inherits this.
    feenableexcept(FE_OVERFLOW);
    begin(MPI_THREAD_SINGLE);
    fedisableexcept(FE_OVERFLOW);
    // The last is so long that it is reduced outside the engine's lock.
    static double data[200000];
    for (int step = 0; step < 4; step++) {
        int count = (int[]){1, 200, 40000, 200000}[step];
        for (int i = 0; i < count; i++) data[i] = rank ? 1e-30 : 1;
        sum(data, count, MPI_DOUBLE, FE_UPWARD);
        for (int i = 0; i < count; i++) CHECK(data[i] == 1 + DBL_EPSILON, "not rounded up");
        for (int i = 0; i < count; i++) data[i] = DBL_MAX;
        sum(data, count, MPI_DOUBLE, FE_TONEAREST);
        CHECK(isinf(data[0]) && isinf(data[count - 1]), "no overflow");
    }
    long double wide = rank ? -1e-60L : -1;
    sum(&wide, 1, MPI_LONG_DOUBLE, FE_DOWNWARD);
    CHECK(wide == -1 - LDBL_EPSILON, "not rounded down");
#ifdef __x86_64__
    // Flush to zero.
    double tiny = rank ? -DBL_MIN : 1.5 * DBL_MIN;
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8000);
    sum(&tiny, 1, MPI_DOUBLE, FE_TONEAREST);
    CHECK(tiny == 0, "not flushed to zero");
#endif
    return end();
}
