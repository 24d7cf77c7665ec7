// The headers are valid C++, and give their functions C linkage.
#include <mpi.h>
#include <mpi_ext.h>

#include <complex>
#include <cstdio>

int main(int argc, char **argv) {
    std::complex<double> sum{1, 2};
    MPI_Init(&argc, &argv);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_CXX_DOUBLE_COMPLEX, MPI_SUM, MPI_COMM_WORLD);
    if (sum == std::complex<double>{2, 4}) std::puts("ok");
    return MPI_Finalize();
}
