// The calls whose instructions callgrind counts, a thousand of each, on two ranks. See docs/performance.md.
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

enum { CALLS = 1000 };

static int64_t data[CALLS + 1];
static MPI_Request request;
static MPI_Win window;

#define COUNTED(name, call) \
    __attribute__((noipa)) static void count_##name(void) { for (int i = 0, flag; i < CALLS; i++) (void)flag, call; }

COUNTED(pready, MPI_Pready(i, request))
COUNTED(parrived, MPI_Parrived(request, i, &flag))
COUNTED(put, MPI_Put(data, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, window))
COUNTED(flush, MPI_Win_flush(1, window))

int main(void) {
    int rank, arrived = 0;
    void *base;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) MPI_Psend_init(data, CALLS + 1, 1, MPI_INT64_T, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(data, CALLS + 1, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (rank == 0) count_pready(), MPI_Pready(CALLS, request);
    while (rank == 1 && !arrived) MPI_Parrived(request, CALLS, &arrived);
    if (rank == 1) count_parrived();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);

    MPI_Win_allocate(8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    MPI_Win_lock_all(0, window);
    if (rank == 0) count_put(), count_flush();
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
