// ranks: 3
// A program that never calls MPI_Init, and opens a second session after closing the first.
#include "abi.h"

static void sum_ranks_in_a_session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int sets, sum, started;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets), MPI_Initialized(&started);
    EXPECT(sets >= 2 && !started);
    REFUSED(MPI_ERR_ARG, MPI_Group_from_session_pset(session, "mpi://NOWHERE", &group));
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "sum", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm), MPI_Group_free(&group);
    MPI_Comm_rank(comm, &rank), MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    EXPECT(sum == 3);
    MPI_Comm_free(&comm), MPI_Session_finalize(&session);
    EXPECT(session == MPI_SESSION_NULL);
}

int main(void) {
    sum_ranks_in_a_session();
    sum_ranks_in_a_session();
    if (rank == 0) puts("ok");
    return 0;
}
