// ranks: 3
// A user's operation runs on a thread of the program, with no lock held. It may use that thread's state and stack, take
// the program's locks and call MPI, and every call that waits runs it.
#include "check.h"
#include <pthread.h>
#include <string.h>

static _Thread_local int is_caller;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static MPI_Op plain, guarded, nesting;
static MPI_Comm other;

static void add(void *in, void *inout, int *n, MPI_Datatype *type) {
    for (int i = 0; i < *n; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void add_guarded(void *in, void *inout, int *n, MPI_Datatype *type) {
    volatile char large[3 << 20];
    for (size_t at = sizeof large; at > 0; at -= 4096) large[at - 1] = 1;
    int found;
    CHECK(is_caller, "the operation ran on another thread");
    pthread_mutex_lock(&lock);
    MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, MPI_STATUS_IGNORE);
    add(in, inout, n, type);
    pthread_mutex_unlock(&lock);
}

// The first rank's operation takes part in a collective with another operation.
static void add_nesting(void *in, void *inout, int *n, MPI_Datatype *type) {
    static int has_nested;
    int sum = 1;
    if (!has_nested++) {
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, plain, other);
        CHECK(sum == size, "wrong nested sum");
    }
    add(in, inout, n, type);
}

static void *receive_beside(void *unused) {
    MPI_Recv(NULL, 0, MPI_INT, rank, 1, WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

static void *start_and_end(void *request) {
    static int sum = 1;
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, plain, WORLD, request);
    return &sum;
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE);
    is_caller = 1;
    MPI_Op_create(add, 1, &plain), MPI_Op_create(add_guarded, 1, &guarded), MPI_Op_create(add_nesting, 1, &nesting);
    MPI_Comm_dup(WORLD, &other);
    enum { PENDING = 20, LONG = 200000 };
    static int sums[PENDING], data[LONG], left = 1;
    MPI_Request requests[PENDING];

    // The data arrives while this rank is away and holds the lock.
    pthread_mutex_lock(&lock);
    for (int i = 0; i < PENDING; i++) {
        sums[i] = i;
        MPI_Iallreduce(MPI_IN_PLACE, &sums[i], 1, MPI_INT, guarded, WORLD, &requests[i]);
    }
    away(50);
    pthread_mutex_unlock(&lock);
    MPI_Waitall(PENDING, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < PENDING; i++) CHECK(sums[i] == i * size, "wrong sum");

    // Another thread in a wait leaves the operations of blocking calls alone.
    pthread_t thread;
    pthread_create(&thread, NULL, receive_beside, NULL);
    for (int count = 1; count <= LONG; count *= 400) {
        for (int i = 0; i < count; i++) data[i] = 1;
        away(5 * rank);
        MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, guarded, WORLD);
        MPI_Scan(MPI_IN_PLACE, data, count, MPI_INT, guarded, WORLD);
        CHECK(data[count - 1] == size * (rank + 1), "wrong scan");
    }
    MPI_Send(NULL, 0, MPI_INT, rank, 1, WORLD);
    pthread_join(thread, NULL);

    // The starting thread has ended, and the first rank waits for a message that only follows the collective.
    int *sum;
    pthread_create(&thread, NULL, start_and_end, &requests[0]);
    pthread_join(thread, (void **)&sum);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 2, WORLD);
    CHECK(*sum == size, "wrong sum of an ended thread");

    int one = 1, total = 0;
    MPI_Reduce(&one, &total, 1, MPI_INT, rank == 0 ? nesting : plain, 0, WORLD);
    if (rank > 0) MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, plain, other);
    CHECK((rank == 0 ? total : one) == size, "wrong sum around a nested collective");

    MPI_Barrier(WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, &left, 1, MPI_INT, guarded, WORLD, &requests[0]);
    MPI_Request_free(&requests[0]);
    MPI_Finalize();
    if (left == size && rank == 0) puts("ok");
    return left != size;
}
