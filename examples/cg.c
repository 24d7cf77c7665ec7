// Conjugate gradients for the Poisson equation on a grid in bands of rows. Usage: cg bulk|partitioned
//
// The update of the solution overlaps the reduction of the residual. The right-hand side is made from a known solution.
#include "halo.h"
#include <math.h>

// A taller grid needs more iterations.
#define ITERATIONS (50 * size)

static Band solution, residual, direction, product;
static double beta;

#define EACH_CELL(first, columns) \
    for (int row = 1; row <= ROWS; row++) \
        for (int column = (first); column < (first) + (columns); column++)

static double known(int row, int column) { return (31 * (rank * ROWS + row) + 17 * column) % 101 / 101.0; }

static void set_known(int first) { EACH_CELL(first, STRIP) direction[row][column] = known(row, column); }

static void turn(int first) {
    EACH_CELL(first, STRIP) direction[row][column] = residual[row][column] + beta * direction[row][column];
}

// Applies the matrix to the direction, and gives this rank's share of their dot product.
static double multiply(void) {
    double dot = 0;
    EACH_CELL(1, COLUMNS) {
        const double *here = &direction[row][column];
        product[row][column] = 4 * *here - here[-1] - here[1] - direction[row - 1][column] - direction[row + 1][column];
        dot += *here * product[row][column];
    }
    return dot;
}

static void sum(double *value) { MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

int main(int argc, char **argv) {
    Halo halo = halo_open(direction, begin(argc, argv), 0);
    halo_compute(&halo, set_known);
    multiply();
    double norm = 0, error = 0, first_error = 0;
    EACH_CELL(1, COLUMNS) norm += pow(residual[row][column] = product[row][column], 2);
    sum(&norm);

    double start = MPI_Wtime();
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        halo_compute(&halo, turn);
        double curvature = multiply(), next = 0;
        sum(&curvature);
        const double alpha = norm / curvature;
        EACH_CELL(1, COLUMNS) next += pow(residual[row][column] -= alpha * product[row][column], 2);
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, &next, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
        EACH_CELL(1, COLUMNS) solution[row][column] += alpha * direction[row][column];
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        beta = next / norm;
        norm = next;
    }
    double seconds = (MPI_Wtime() - start) / ITERATIONS;

    EACH_CELL(1, COLUMNS) {
        error += pow(solution[row][column] - known(row, column), 2);
        first_error += pow(known(row, column), 2);
    }
    halo_close(&halo);

    return end("cg", argv[1], seconds, error < first_error * 1e-9);
}
