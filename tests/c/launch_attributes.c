// ranks: 1
// Prints its place in the job and its first argument. A second argument is a command that each rank runs.
#include "check.h"

static int attribute(int key) {
    int *value, is_set;
    MPI_Comm_get_attr(WORLD, key, &value, &is_set);
    return is_set ? *value : -1;
}

int main(int argc, char **argv) {
    int here;
    MPI_Comm host;
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &here), MPI_Comm_free(&host);
    printf("%s: rank %d of %d, %d here, program %d, universe %d\n", argc > 1 ? argv[1] : "", rank, size, here,
           attribute(MPI_APPNUM), attribute(MPI_UNIVERSE_SIZE));
    CHECK(argc < 3 || system(argv[2]) == 0, "the command failed");
    return MPI_Finalize();
}
