// The C half of module.f90.
#include <mpi.h>
#include <stdint.h>

intptr_t read_in_c(MPI_Fint comm, int key) {
    MPI_Aint *value;
    int flag;
    MPI_Comm_get_attr(MPI_Comm_f2c(comm), key, &value, &flag);
    return flag ? *value : -1;
}

void set_in_c(MPI_Fint comm, int key, intptr_t address) { MPI_Comm_set_attr(MPI_Comm_f2c(comm), key, (void *)address); }

int tag_in_c(MPI_Fint *fortran) {
    MPI_Status status;
    if (fortran == MPI_F_STATUS_IGNORE) return -1;
    MPI_Status_f2c(fortran, &status);
    return status.MPI_TAG;
}
