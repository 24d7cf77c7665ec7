// ranks: 3
// Rank 2 is late for a barrier and a message. With an argument, the program uses only a session.
#include "check.h"

int main(int argc, char **argv) {
    static char data[2 << 20];
    MPI_Comm all = WORLD;
    MPI_Session session;
    if (argc > 1) {
        MPI_Group group;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
    } else {
        MPI_Init(NULL, NULL);
    }
    MPI_Comm_rank(all, &rank);
    if (rank == 2) away(400);
    MPI_Barrier(all);
    if (rank == 2) away(400);
    for (int i = 0; i < 2; i++) {
        if (rank == 2) MPI_Send(data, sizeof data, MPI_CHAR, i, 0, all);
        if (rank == i) MPI_Recv(data, sizeof data, MPI_CHAR, 2, 0, all, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < 10; i++) {
        MPI_Pcontrol(i < 7);
        MPI_Allreduce(MPI_IN_PLACE, data, 2, MPI_DOUBLE, MPI_MAX, all);
    }
    if (rank == 0) puts("ok");
    return argc > 1 ? MPI_Session_finalize(&session) : MPI_Finalize();
}
