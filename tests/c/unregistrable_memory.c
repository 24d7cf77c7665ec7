// ranks: 3
// Messages, collectives, partitions and windows give the right data in memory that a NIC may refuse to register: a shared
// mapping of a file, and a read-only one as a source. The arguments are the KiB of a buffer and the memlock limit in KiB.
#include "check.h"
#include <linux/capability.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PARTS = 4 };
static int count, next, previous;
static long *in, *out;

static long value(int from, int at) { return 1000003L * (from + 1) + at; }

static void verify(int from, long times, const char *what) {
    for (int at = 0; at < count; at++) CHECK(in[at] == times * value(from, at), what);
}

static void clear(void) { memset(in, 0, count * sizeof *in); }

static void limit_locked_memory(long kib) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {{0}};
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur > (rlim_t)kib << 10) limit.rlim_cur = kib << 10;
    if (setrlimit(RLIMIT_MEMLOCK, &limit) || syscall(SYS_capset, &header, none)) perror("memlock"), exit(1);
}

static long *map_file(void) {
    FILE *file = tmpfile();
    CHECK(file && !ftruncate(fileno(file), count * sizeof(long)), "no file");
    long *memory = mmap(NULL, count * sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    CHECK(memory != MAP_FAILED, "no mapping");
    return memory;
}

static void messages_and_collectives(void) {
    MPI_Sendrecv(out, count, MPI_LONG, next, 0, in, count, MPI_LONG, previous, 0, WORLD, MPI_STATUS_IGNORE);
    verify(previous, 1, "a message is wrong");
    clear();
    MPI_Bcast(rank == 1 ? out : in, count, MPI_LONG, 1, WORLD);
    if (rank != 1) verify(1, 1, "a broadcast is wrong");
    MPI_Allreduce(out, in, count, MPI_LONG, MPI_MAX, WORLD);
    verify(size - 1, 1, "an allreduce is wrong");
}

static void partitions(int parts, int each, int rounds) {
    MPI_Request requests[2];
    MPI_Psend_init(out, parts, each, MPI_LONG, next, 0, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, parts, each, MPI_LONG, previous, 0, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < rounds; round++) {
        memset(in, 0, parts * each * sizeof *in);
        MPI_Startall(2, requests);
        for (int part = parts - 1; part >= 0; part--) MPI_Pready(part, requests[0]);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        for (int at = parts * each - 1; at >= 0; at--) CHECK(in[at] == value(previous, at), "a partition is wrong");
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

// The next rank's `in` lies at `there`.
static void accesses(MPI_Win win, MPI_Aint there) {
    long one = 1, first = value(rank, 0), old, swapped;
    clear();
    MPI_Win_fence(0, win);
    MPI_Put(out, count, MPI_LONG, next, there, count, MPI_LONG, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    verify(previous, 1, "a put is wrong");
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Fetch_and_op(&one, &old, MPI_LONG, next, there, MPI_SUM, win);
    MPI_Win_flush(next, win);
    old++;
    MPI_Compare_and_swap(&first, &old, &swapped, MPI_LONG, next, there, win);
    MPI_Accumulate(&one, 1, MPI_LONG, next, there + sizeof(long), 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_unlock(next, win);
    CHECK(old == first + 1 && swapped == old, "an atomic is wrong");
    MPI_Barrier(WORLD);
    in[1]--;
    verify(previous, 1, "an accumulate is wrong");
    MPI_Win_free(&win);
}

static void windows(void) {
    MPI_Win win;
    MPI_Info integers;
    MPI_Info_create(&integers), MPI_Info_set(integers, "partita_integers_only", "true");
    MPI_Win_create(in, count * sizeof *in, 1, integers, WORLD, &win);
    accesses(win, 0);
    MPI_Info_free(&integers);

    MPI_Aint here, there;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_attach(win, in, count * sizeof *in), MPI_Get_address(in, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, previous, 0, &there, 1, MPI_AINT, next, 0, WORLD, MPI_STATUS_IGNORE);
    accesses(win, there);

    // The target stays out of the library until the origin has read its window and has told it so, by a file.
    MPI_Win_create(out, count * sizeof *out, 1, MPI_INFO_NULL, WORLD, &win);
    char name[] = "/tmp/partita-unregistrable-XXXXXX";
    if (rank == 1) close(mkstemp(name));
    MPI_Bcast(name, sizeof name, MPI_CHAR, 1, WORLD);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Get(in, count, MPI_LONG, 1, 0, count, MPI_LONG, win);
        MPI_Win_unlock(1, win);
        verify(1, 1, "a get is wrong");
        unlink(name);
    }
    while (rank == 1 && !access(name, F_OK)) away(1);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    count = (argc > 1 ? atoi(argv[1]) : 256) * 1024 / sizeof(long);
    if (argc > 2) limit_locked_memory(atol(argv[2]));
    begin(MPI_THREAD_SINGLE);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    in = map_file(), out = map_file();
    for (int at = 0; at < count; at++) out[at] = value(rank, at);
    CHECK(!mprotect(out, count * sizeof *out, PROT_READ), "cannot protect the source");
    messages_and_collectives();
    partitions(PARTS, count / PARTS, 2);
    partitions(PARTS, 2, 40);
    windows();
    return end();
}
