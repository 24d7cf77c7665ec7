// Conjugate gradients for a five-point matrix, with a band of rows on each rank. Usage: conjugate_gradient [SOLVES]
#include <assert.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 128, CELLS = 32 * WIDTH };
static int up, down;

static double sum(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

static double dot(const double *a, const double *b) {
    double own = 0;
    for (int i = 0; i < CELLS; i++) own += a[i] * b[i];
    return sum(own);
}

// Sets q to the matrix times p, which has a ghost row at each end.
static void multiply(double *restrict p, double *restrict q) {
    MPI_Request halo[4];
    MPI_Irecv(p + CELLS + WIDTH, WIDTH, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, &halo[0]);
    MPI_Irecv(p, WIDTH, MPI_DOUBLE, up, 1, MPI_COMM_WORLD, &halo[1]);
    MPI_Isend(p + WIDTH, WIDTH, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, &halo[2]);
    MPI_Isend(p + CELLS, WIDTH, MPI_DOUBLE, down, 1, MPI_COMM_WORLD, &halo[3]);
    MPI_Waitall(4, halo, MPI_STATUSES_IGNORE);
    for (int i = WIDTH; i < WIDTH + CELLS; i++)
        q[i - WIDTH] = 4.1 * p[i] - p[i - 1] - p[i + 1] - p[i - WIDTH] - p[i + WIDTH];
}

static void solve(const double *b, double *restrict x) {
    double r[CELLS], q[CELLS], p[CELLS + 2 * WIDTH] = {0}, beta = 0;
    memcpy(r, b, sizeof r);
    memset(x, 0, sizeof r);
    for (double norm = dot(r, r); norm > 1e-16;) {
        for (int i = 0; i < CELLS; i++) p[WIDTH + i] = r[i] + beta * p[WIDTH + i];
        multiply(p, q);
        double alpha = norm / dot(p + WIDTH, q);
        for (int i = 0; i < CELLS; i++) {
            x[i] += alpha * p[WIDTH + i];
            r[i] -= alpha * q[i];
        }
        double next = dot(r, r);
        beta = next / norm;
        norm = next;
    }
}

int main(int argc, char **argv) {
    int rank, size, solves = argc > 1 ? atoi(argv[1]) : 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    up = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    down = rank + 1 < size ? rank + 1 : MPI_PROC_NULL;

    double known[CELLS + 2 * WIDTH] = {0}, b[CELLS], x[CELLS] = {0}, error = 0;
    for (int i = 0; i < CELLS; i++) known[WIDTH + i] = ((long)rank * CELLS + i) * 31 % 101;
    multiply(known, b);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < solves; i++) solve(b, x);
    double seconds = (MPI_Wtime() - start) / solves;

    for (int i = 0; i < CELLS; i++) error += fabs(x[i] - known[WIDTH + i]);
    error = sum(error);
    assert(error < 1e-4);
    if (rank == 0) printf("ok: %.1f us a solve, off by %.12f\n", seconds * 1e6, error);
    return MPI_Finalize();
}
