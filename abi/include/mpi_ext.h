/* Partita's calls beyond MPI 5.0; docs/extensions.md describes them.
 * Generated from src/mpi: `UPDATE_GENERATED=1 cargo test -p partita-abi` rewrites it. */
#ifndef PARTITA_MPI_EXT_H
#define PARTITA_MPI_EXT_H

#include <mpi.h>

/* The counters that each rank of a window has for notified puts. */
#define MPIX_WIN_NOTIFY_COUNTERS 32

#ifdef __cplusplus
extern "C" {
#endif

/* Beyond MPI 5.0 */

/* Hands out an arrived partition, each once a round. After the last, *flag is true and *partition is MPI_UNDEFINED. */
int MPIX_Parrived_any(MPI_Request request, int *partition, int *flag);
int PMPIX_Parrived_any(MPI_Request request, int *partition, int *flag);

/* Gives a word per partition, and the round last started. Storing the round in a word marks its partition ready. */
int MPIX_Pready_flags(MPI_Request request, uint64_t **flags, uint64_t *round);
int PMPIX_Pready_flags(MPI_Request request, uint64_t **flags, uint64_t *round);

/* An allreduce of partitions of count elements each, which MPI_Pready and MPI_Parrived drive. */
int MPIX_Pallreduce_init(const void *sendbuf, void *recvbuf, int partitions, MPI_Count count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request *request);
int PMPIX_Pallreduce_init(const void *sendbuf, void *recvbuf, int partitions, MPI_Count count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request *request);

/* A broadcast of partitions of count elements each, which only the root marks ready. */
int MPIX_Pbcast_init(void *buffer, int partitions, MPI_Count count, MPI_Datatype datatype, int root, MPI_Comm comm, MPI_Info info, MPI_Request *request);
int PMPIX_Pbcast_init(void *buffer, int partitions, MPI_Count count, MPI_Datatype datatype, int root, MPI_Comm comm, MPI_Info info, MPI_Request *request);

/* MPI_Put, which then adds 1 to a counter of the target. It needs no flush to arrive. */
int MPIX_Put_notify(const void *origin_addr, int origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, int counter, MPI_Win win);
int PMPIX_Put_notify(const void *origin_addr, int origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, int target_count, MPI_Datatype target_datatype, int counter, MPI_Win win);

/* MPI_Put, which then adds 1 to a counter of the target. It needs no flush to arrive. */
int MPIX_Put_notify_c(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype, int counter, MPI_Win win);
int PMPIX_Put_notify_c(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp, MPI_Count target_count, MPI_Datatype target_datatype, int counter, MPI_Win win);

/* Says whether count notified puts have arrived on a counter since the window was made. */
int MPIX_Win_notify_test(MPI_Win win, int counter, MPI_Count count, int *flag);
int PMPIX_Win_notify_test(MPI_Win win, int counter, MPI_Count count, int *flag);

/* Waits until count notified puts have arrived on a counter. */
int MPIX_Win_notify_wait(MPI_Win win, int counter, MPI_Count count);
int PMPIX_Win_notify_wait(MPI_Win win, int counter, MPI_Count count);

#ifdef __cplusplus
}
#endif

#endif
