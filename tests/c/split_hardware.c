// ranks: 3
// Splits by hardware. Ranks 0 and 1 are bound to one CPU, and rank 2 to another if there is one.
#define _GNU_SOURCE
#include "check.h"
#include <sched.h>
#include <string.h>

static int size_of(MPI_Comm comm) {
    int members = 0;
    if (comm != MPI_COMM_NULL) MPI_Comm_size(comm, &members);
    return members;
}

static int guided(int type, const char *resource) {
    MPI_Info info;
    MPI_Comm part;
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_hw_resource_type", resource);
    MPI_Comm_split_type(WORLD, type, 0, info, &part);
    return size_of(part);
}

static int has(MPI_Info info, const char *key, char *value) {
    int flag, room = 64;
    return MPI_Info_get_string(info, key, &room, value, &flag), flag;
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    cpu_set_t allowed, own;
    sched_getaffinity(0, sizeof allowed, &allowed);
    int first = 0, last = CPU_SETSIZE - 1;
    while (!CPU_ISSET(first, &allowed)) first++;
    while (!CPU_ISSET(last, &allowed)) last--;
    int apart = first != last, sharing = !apart ? 3 : rank < 2 ? 2 : 1;
    CHECK(guided(MPI_COMM_TYPE_HW_GUIDED, "hwloc://PU") == (apart ? 0 : 3), "an unbound rank has a CPU");
    CPU_ZERO(&own);
    CPU_SET(rank < 2 ? first : last, &own);
    sched_setaffinity(0, sizeof own, &own);

    CHECK(guided(MPI_COMM_TYPE_HW_GUIDED, "hwloc://PU") == sharing, "wrong ranks share a CPU");
    CHECK(guided(MPI_COMM_TYPE_RESOURCE_GUIDED, "package") >= sharing, "a package is smaller than a CPU");
    CHECK(guided(MPI_COMM_TYPE_HW_GUIDED, "mpi_shared_memory") == 3, "the host is split");
    CHECK(guided(MPI_COMM_TYPE_HW_GUIDED, "abacus") == 0, "an unknown resource splits");

    MPI_Info info, used;
    MPI_Comm part, smaller;
    char kind[64], again[64];
    MPI_Info_create(&info);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, info, &part);
    CHECK(size_of(part) == (apart ? sharing : 0), "the unguided split is no strict subset");
    if (apart) {
        MPI_Comm_get_info(part, &used);
        CHECK(has(info, "mpi_hw_resource_type", kind) && has(used, "mpi_hw_resource_type", again), "no resource is named");
        CHECK(!strcmp(kind, again) && guided(MPI_COMM_TYPE_HW_GUIDED, kind) == sharing, "the wrong resource is named");
        MPI_Comm_split_type(part, MPI_COMM_TYPE_HW_UNGUIDED, 0, MPI_INFO_NULL, &smaller);
        CHECK(smaller == MPI_COMM_NULL, "one CPU is split");
    }
    MPI_Get_hw_resource_info(&used);
    CHECK(has(used, "hwloc://PU", kind) && !strcmp(kind, "true"), "a bound rank has no CPU");
    return end();
}
