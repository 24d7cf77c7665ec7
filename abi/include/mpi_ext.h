/* Partita's calls beyond MPI 5.0; docs/extensions.md describes them.
 * Generated from abi/src: `UPDATE_GENERATED=1 cargo test -p partita-abi` rewrites it. */
#ifndef PARTITA_MPI_EXT_H
#define PARTITA_MPI_EXT_H

#include <mpi.h>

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

#ifdef __cplusplus
}
#endif

#endif
