// ranks: 1
// Arguments that are refused before the call has any effect.
#include "check.h"

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int number = 3;
    CHECK(MPI_Reduce_local(&number, &number, 1, MPI_INT, MPI_SUM) == MPI_ERR_BUFFER && number == 3, "an alias is reduced");
    CHECK(MPI_Reduce_local(&number, &number, 0, MPI_INT, MPI_SUM) == MPI_SUCCESS, "empty buffers count as aliased");

    MPI_Comm grid = WORLD;
    CHECK(MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){0}, 0, &grid) && grid == MPI_COMM_NULL, "a failed grid has a handle");
    CHECK(MPI_Intercomm_create(WORLD, 0, WORLD, 1, 0, NULL) == MPI_ERR_ARG, "a null result is accepted");

    MPI_Info info;
    MPI_Session session;
    MPI_Info_create(&info), MPI_Info_set(info, "thread_level", "MPI_THREAD_MANY");
    CHECK(MPI_Session_init(info, MPI_ERRORS_RETURN, &session) == MPI_ERR_INFO_VALUE, "an unknown thread level is accepted");
    return end();
}
