// ranks: 2
// MPI_Alloc_mem behaves as malloc does, and it and windows work under limits on the address space and on files.
#include <malloc.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abi.h"

#define MIB (1L << 20)

static long address_space(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(fscanf(file, "%ld", &pages) == 1), fclose(file);
    return pages * sysconf(_SC_PAGESIZE);
}

static void limit(int resource, rlim_t bytes) {
    struct rlimit limits;
    getrlimit(resource, &limits), limits.rlim_cur = bytes < limits.rlim_max ? bytes : limits.rlim_max;
    EXPECT(setrlimit(resource, &limits) == 0);
}

static void like_malloc(void) {
    volatile char *byte;
    int status;
    MPI_Alloc_mem(1, MPI_INFO_NULL, (void *)&byte), *byte = 1;
    EXPECT((uintptr_t)byte % 16 == 0 && malloc_usable_size((void *)byte) < 64);
    if (fork() == 0) *byte = 2, _exit(0);
    wait(&status), EXPECT(status == 0 && *byte == 1);
    MPI_Free_mem((void *)byte);

    void *memory;
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Alloc_mem(0, info, &memory), EXPECT((uintptr_t)memory % 65536 == 0);
    MPI_Free_mem(memory), MPI_Info_free(&info);
    return_errors(1);
    REFUSED(MPI_ERR_BASE, MPI_Free_mem(&status));
    return_errors(0);
}

// Each rank puts a byte at the end of the other's part.
static void window_of(long bytes) {
    char *base, mark = 1 + rank;
    MPI_Win win;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_fence(0, win), MPI_Put(&mark, 1, MPI_CHAR, 1 - rank, bytes - 1, 1, MPI_CHAR, win), MPI_Win_fence(0, win);
    EXPECT(base[bytes - 1] == 2 - rank);
    MPI_Win_free(&win), MPI_Barrier(WORLD);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    like_malloc();
    window_of(1);

    limit(RLIMIT_FSIZE, 100 * MIB);
    window_of(60 * MIB), window_of(300 * MIB);
    limit(RLIMIT_FSIZE, RLIM_INFINITY);

    // A rank maps its own part and its peer's.
    limit(RLIMIT_AS, address_space() + 800 * MIB);
    void *memory;
    MPI_Alloc_mem(600 * MIB, MPI_INFO_NULL, &memory), MPI_Free_mem(memory);
    for (long bytes = 50 * MIB; bytes <= 300 * MIB; bytes += 50 * MIB) window_of(bytes);
    return end();
}
