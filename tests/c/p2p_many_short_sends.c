// ranks: 2
// Credit is counted in bytes, so both ranks can send very many short messages before either receives.
#include "check.h"
int main(void) {
    begin(MPI_THREAD_SINGLE);
    // They take 2.7 MiB with their envelopes, and the limit is 4 MiB.
    const long count = 90000;
    for (long sent = 0; sent < count; sent++) MPI_Send(&sent, 1, MPI_LONG, !rank, 3, WORLD);
    for (long expected = 0, value; expected < count; expected++)
        MPI_Recv(&value, 1, MPI_LONG, !rank, 3, WORLD, MPI_STATUS_IGNORE), CHECK(value == expected, "out of order");
    return end();
}
