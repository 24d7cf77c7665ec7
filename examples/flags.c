// Partitions marked by code that cannot call the library. A thread stands in for an accelerator's kernel: it gets
// addresses and a number, while the host is already in MPI_Wait. Run it on 2 ranks.
#include <mpi.h>
#include <mpi_ext.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

enum { PARTITIONS = 8, LENGTH = 4096, ROUNDS = 3 };

static double data[PARTITIONS][LENGTH];
static uint64_t *flags, round_number;

static void *kernel(void *unused) {
    for (int partition = 0; partition < PARTITIONS; partition++) {
        for (int i = 0; i < LENGTH; i++) data[partition][i] = (double)round_number * partition + i;
        __atomic_store_n(&flags[partition], round_number, __ATOMIC_RELEASE);
    }
    return unused;
}

int main(void) {
    int rank, provided, wrong = 0;
    MPI_Request request;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank > 1) return MPI_Finalize();
    if (rank == 0) MPI_Psend_init(data, PARTITIONS, LENGTH, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(data, PARTITIONS, LENGTH, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);

    for (int round = 1; round <= ROUNDS; round++) {
        MPI_Start(&request);
        if (rank == 0) {
            pthread_t device;
            MPIX_Pready_flags(request, &flags, &round_number);
            pthread_create(&device, NULL, kernel, NULL);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            pthread_join(device, NULL);
            continue;
        }
        for (int left = PARTITIONS, partition, arrived; left > 0; left -= arrived) {
            MPIX_Parrived_any(request, &partition, &arrived);
            for (int i = 0; arrived && i < LENGTH; i++) wrong += data[partition][i] != (double)round * partition + i;
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
    if (rank == 1) puts(wrong ? "wrong data" : "ok");
    MPI_Finalize();
    return wrong != 0;
}
