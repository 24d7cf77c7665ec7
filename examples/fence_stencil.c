// Heat flow on a plate that is cut into bands of rows. Each step puts a band's edge rows into its neighbours' halos,
// between two fences.
//
//   partita cc examples/fence_stencil.c -o stencil && partita run -n 4 ./stencil
#include <mpi.h>
#include <stdio.h>

enum { ROWS = 16, COLUMNS = 64, STEPS = 200 };

// A band and its two halo rows.
typedef double Band[ROWS + 2][COLUMNS];

// The plate wraps round in both directions, so that no heat leaves it.
static void relax(Band from, Band to) {
    for (int row = 1; row <= ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) {
            double left = from[row][(column + COLUMNS - 1) % COLUMNS], right = from[row][(column + 1) % COLUMNS];
            to[row][column] = (from[row][column] + from[row - 1][column] + from[row + 1][column] + left + right) / 5;
        }
}

int main(int argc, char **argv) {
    int rank, size;
    Band *bands;
    MPI_Win win;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int above = (rank + size - 1) % size, below = (rank + 1) % size;

    // Two bands take turns as the old one and the new one. A displacement counts rows.
    MPI_Win_allocate(2 * sizeof(Band), sizeof(double[COLUMNS]), MPI_INFO_NULL, MPI_COMM_WORLD, &bands, &win);
    for (int row = 1; row <= ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) bands[0][row][column] = 0;
    if (rank == 0) bands[0][1][COLUMNS / 2] = 1000;

    for (int step = 0; step < STEPS; step++) {
        int old = step % 2, top = old * (ROWS + 2);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
        MPI_Put(bands[old][1], COLUMNS, MPI_DOUBLE, above, top + ROWS + 1, COLUMNS, MPI_DOUBLE, win);
        MPI_Put(bands[old][ROWS], COLUMNS, MPI_DOUBLE, below, top, COLUMNS, MPI_DOUBLE, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        relax(bands[old], bands[1 - old]);
    }

    double heat = 0;
    for (int row = 1; row <= ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) heat += bands[STEPS % 2][row][column];
    MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("heat after %d steps: %.6f, of which %.6f where it started\n", STEPS, heat, bands[STEPS % 2][1][COLUMNS / 2]);

    MPI_Win_free(&win);
    MPI_Finalize();
    return heat < 999.999 || heat > 1000.001;
}
