// Jacobi steps on a grid in bands of rows. Usage: jacobi bulk|partitioned
//
// It starts from an eigenvector of the step, so the result is known: each step scales the grid by the eigenvalue.
#include "halo.h"
#include <math.h>

static Band bands[2];
static int newest;

static void relax(int first) {
    double (*restrict old)[COLUMNS + 2] = bands[!newest], (*restrict next)[COLUMNS + 2] = bands[newest];
    for (int row = 1; row <= ROWS; row++)
        for (int column = first; column < first + STRIP; column++)
            next[row][column] = 0.25 * (old[row - 1][column] + old[row + 1][column] + old[row][column - 1] + old[row][column + 1]);
}

int main(int argc, char **argv) {
    int partitioned = begin(argc, argv), right = 1;
    const double down = M_PI / (ROWS * size + 1), across = 7 * M_PI / (COLUMNS + 1);
    for (int row = 0; row < ROWS + 2; row++)
        for (int column = 1; column <= COLUMNS; column++) {
            int outside = (rank == 0 && row == 0) || (rank == size - 1 && row == ROWS + 1);
            bands[0][row][column] = outside ? 0 : sin(down * (rank * ROWS + row)) * sin(across * column);
        }
    Halo halos[2] = {halo_open(bands[0], partitioned, 0), halo_open(bands[1], partitioned, 1)};

    double start = 0;
    for (int step = -4; step < STEPS; step++) { // the first steps make the connections
        if (step == 0) start = MPI_Wtime();
        newest = !newest;
        halo_compute(&halos[newest], relax);
    }
    double seconds = (MPI_Wtime() - start) / STEPS, scale = pow((cos(down) + cos(across)) / 2, STEPS + 4);

    for (int row = 1; row <= ROWS; row++)
        for (int column = 1; column <= COLUMNS; column++)
            right &= fabs(bands[newest][row][column] / scale - sin(down * (rank * ROWS + row)) * sin(across * column)) < 1e-9;
    halo_close(&halos[0]);
    halo_close(&halos[1]);
    return end("jacobi", argv[1], seconds, right);
}
