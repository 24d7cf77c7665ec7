// ranks: 2
// Two ranks send, put, get and reduce from the same addresses, whose pages are replaced in between in every way that Linux
// has. A registration that outlived its pages would move old data, or move new data to pages that nobody sees.
#define _GNU_SOURCE
#include "check.h"
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LEN = 256 << 10, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };
static MPI_Win win;
static long page;
static int file;

static char *map(char *at, size_t len, int flags) { return mmap(at, len, PROT_READ | PROT_WRITE, flags, -1, 0); }

static int holds(const char *bytes, char value) { return bytes[0] == value && !memcmp(bytes, bytes + 1, LEN - 1); }

// Moves new values through both halves of `memory`, with each kind of call.
static void use(char *memory, const char *complaint) {
    static char round;
    char *out = memory, *in = memory + LEN;
    int other = 1 - rank;
    round = (round + 3) % 60;
    memset(out, round + rank, LEN);
    MPI_Sendrecv(out, LEN, MPI_BYTE, other, 0, in, LEN, MPI_BYTE, other, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, round + other), complaint);
    MPI_Put(out, LEN, MPI_BYTE, other, 0, LEN, MPI_BYTE, win), MPI_Win_flush(other, win);
    MPI_Get(in, LEN, MPI_BYTE, other, 0, LEN, MPI_BYTE, win), MPI_Win_flush(other, win);
    CHECK(holds(in, round + rank), complaint);
    MPI_Allreduce(out, in, LEN, MPI_SIGNED_CHAR, MPI_SUM, WORLD);
    CHECK(holds(in, 2 * round + 1), complaint);
}

static int by_munmap(char *at) { return !munmap(at, 2 * LEN) && map(at, 2 * LEN, ANONYMOUS | MAP_FIXED_NOREPLACE) == at; }

static int by_munmap_of_a_part(char *at) {
    at += LEN - page;
    return !munmap(at, 2 * page) && map(at, 2 * page, ANONYMOUS | MAP_FIXED_NOREPLACE) == at;
}

static int by_map_fixed(char *at) { return map(at, 2 * LEN, ANONYMOUS | MAP_FIXED) == at; }

static int by_mremap(char *at) {
    char *spare = map(NULL, 2 * LEN, ANONYMOUS), *fresh = map(NULL, 2 * LEN, ANONYMOUS);
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    return mremap(at, 2 * LEN, 2 * LEN, flags, spare) == spare && mremap(fresh, 2 * LEN, 2 * LEN, flags, at) == at;
}

static int by_dontneed(char *at) { return !madvise(at, 2 * LEN, MADV_DONTNEED); }

// The child keeps its copy of the pages while the parent writes to them.
static int by_fork(char *at) {
    int ends[2], status;
    if (pipe(ends)) return 0;
    pid_t child = fork();
    if (child == 0) close(ends[1]), _exit(read(ends[0], &status, 1) || munmap(at, 2 * LEN));
    use(at, "wrong data while a child lives");
    close(ends[0]), close(ends[1]);
    return waitpid(child, &status, 0) == child && status == 0;
}

static void *unmap(void *at) { return munmap(at, 2 * LEN), NULL; }

// This thread has the address again before the other has returned from munmap.
static int by_another_thread(char *at) {
    pthread_t thread;
    pthread_create(&thread, NULL, unmap, at);
    while (map(at, 2 * LEN, ANONYMOUS | MAP_FIXED_NOREPLACE) != at) sched_yield();
    use(at, "wrong data at an address that another thread has just unmapped");
    return !pthread_join(thread, NULL);
}

static int by_brk(char *at) { return sbrk(0) == at + 2 * LEN && !brk(at) && sbrk(2 * LEN) == at; }

static int by_a_hole(char *at) { return (void)at, !ftruncate(file, 0) && !ftruncate(file, 2 * LEN); }

static void try(char *memory, int (*replace)(char *), const char *complaint) {
    use(memory, "wrong data"), use(memory, "wrong data from the same buffers");
    CHECK(replace(memory), "the pages cannot be replaced");
    use(memory, complaint);
}

int main(void) {
    char *exposed;
    begin(MPI_THREAD_FUNNELED);
    page = sysconf(_SC_PAGESIZE);
    MPI_Win_allocate(3 * LEN, 1, MPI_INFO_NULL, WORLD, &exposed, &win), MPI_Win_lock_all(0, win);
    use(exposed + LEN, "wrong data from the window's own memory");
    // The kernel chooses no address this low, so no other thread takes it while it is free.
    char *memory = map((char *)(1L << 36), 2 * LEN, ANONYMOUS | MAP_FIXED_NOREPLACE);
    CHECK(memory != MAP_FAILED, "the address is taken");
    try(memory, by_munmap, "wrong data after munmap");
    try(memory, by_munmap_of_a_part, "wrong data after munmap of a part");
    try(memory, by_map_fixed, "wrong data after MAP_FIXED");
    try(memory, by_mremap, "wrong data after mremap");
    try(memory, by_dontneed, "wrong data after MADV_DONTNEED");
    try(memory, by_fork, "wrong data after fork");
    try(memory, by_another_thread, "wrong data after another thread's munmap");

    // From here on the allocator has room enough to leave the end of the heap alone.
    mallopt(M_TOP_PAD, 16 << 20), mallopt(M_TRIM_THRESHOLD, -1), mallopt(M_MMAP_MAX, 0);
    void *volatile room = malloc(32 << 20);
    free(room);
    try(sbrk(2 * LEN), by_brk, "wrong data after brk");

    file = memfd_create("pages", 0);
    CHECK(!ftruncate(file, 2 * LEN), "the file cannot grow");
    try(mmap(NULL, 2 * LEN, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), by_a_hole, "wrong data after ftruncate");
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
    return end();
}
