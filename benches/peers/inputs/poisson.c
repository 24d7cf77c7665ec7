// Solves Poisson's equation on a small grid with PETSc's conjugate gradients, many times, and prints the seconds.
#include <petscksp.h>

enum { EDGE = 48, SOLVES = 200 };

int main(int argc, char **argv) {
    Mat matrix;
    Vec solution, load;
    KSP solver;
    PetscInt first, end;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, EDGE * EDGE, EDGE * EDGE, 5, NULL, 2, NULL, &matrix));
    PetscCall(MatGetOwnershipRange(matrix, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        // PETSc skips negative columns.
        PetscInt columns[] = {row, row % EDGE ? row - 1 : -1, (row + 1) % EDGE ? row + 1 : -1, row - EDGE,
                              row + EDGE < EDGE * EDGE ? row + EDGE : -1};
        PetscCall(MatSetValues(matrix, 1, &row, 5, columns, (PetscScalar[]){4, -1, -1, -1, -1}, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatCreateVecs(matrix, &solution, &load));
    PetscCall(VecSet(load, 1));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetType(solver, KSPCG));
    PetscCall(KSPSetErrorIfNotConverged(solver, PETSC_TRUE));
    PetscCall(KSPSolve(solver, load, solution));
    double start = MPI_Wtime();
    for (int solve = 0; solve < SOLVES; solve++) PetscCall(KSPSolve(solver, load, solution));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "Solved in %f\n", MPI_Wtime() - start));
    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&solution));
    PetscCall(VecDestroy(&load));
    PetscCall(MatDestroy(&matrix));
    return PetscFinalize();
}
