// ranks: 1
// A buffered send uses the buffer of the session that its communicator came from, or else that of the process.
#include "abi.h"

static MPI_Comm comm_of(MPI_Session session) {
    MPI_Group world, derived;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world), MPI_Group_union(MPI_GROUP_EMPTY, world, &derived);
    MPI_Comm_create_from_group(derived, "\xe9", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    MPI_Group_free(&world), MPI_Group_free(&derived);
    return comm;
}

static int send_to_self(MPI_Comm comm) {
    int value = 1, code = MPI_Bsend(&value, 1, MPI_INT, 0, 0, comm);
    return code ? code : MPI_Recv(&value, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Session older, newer;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &older), MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &newer);
    MPI_Comm of_older = comm_of(older), of_newer = comm_of(newer);
    MPI_Session_attach_buffer(older, MPI_BUFFER_AUTOMATIC, 0);
    REFUSED(MPI_SUCCESS, send_to_self(of_older));
    REFUSED(MPI_ERR_BUFFER, send_to_self(of_newer));
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    REFUSED(MPI_SUCCESS, send_to_self(of_newer));
    MPI_Comm_free(&of_older), MPI_Comm_free(&of_newer), MPI_Session_finalize(&older), MPI_Session_finalize(&newer);
    return end();
}
