// ranks: 3
// A receive with a probe's own wildcards gets the message that the probe saw, and each sender's come in order.
#include "check.h"

enum { MESSAGES = 3000, LONGEST = 6000 };
static int data[LONGEST];

static int length(int number) { return number % 97 == 0 ? LONGEST : 1 + number % 40; }

int main(void) {
    begin(MPI_THREAD_SINGLE);
    for (int number = 0; rank > 0 && number < MESSAGES; number++) {
        data[length(number) - 1] = number;
        MPI_Send(data, length(number), MPI_INT, 0, number % 5, WORLD);
        // So the receiver often probes before the next message has come.
        if (number % 3 == 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    int next[3] = {0};
    for (int turn = 0; rank == 0 && turn < 2 * MESSAGES; turn++) {
        MPI_Status seen, again, got;
        int count;
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &seen);
        if (turn % 500 == 0) away(1);
        if (turn % 7 == 0) {
            MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &again);
            CHECK(again.MPI_SOURCE == seen.MPI_SOURCE && again.MPI_TAG == seen.MPI_TAG, "two probes saw two messages");
        }
        MPI_Get_count(&seen, MPI_INT, &count);
        MPI_Recv(data, count, MPI_INT, turn % 2 ? MPI_ANY_SOURCE : seen.MPI_SOURCE, MPI_ANY_TAG, WORLD, &got);
        CHECK(got.MPI_SOURCE == seen.MPI_SOURCE && got.MPI_TAG == seen.MPI_TAG, "the receive got another message");
        int number = next[got.MPI_SOURCE]++;
        CHECK(count == length(number) && data[count - 1] == number, "a message overtook another");
        if (number % 3 == 0) MPI_Send(NULL, 0, MPI_INT, got.MPI_SOURCE, 0, WORLD);
    }
    return end();
}
