/* The calls that MPI 3.0 removed, which much Fortran still makes. Their addresses are default integers. */

/* Only the difference of two such addresses has a meaning. */
static void f_address(void *location, MPI_Fint *address, MPI_Fint *ierror) {
    *address = (MPI_Fint)(uintptr_t)buffer_in(location);
    give(ierror, MPI_SUCCESS);
}

static MPI_Aint *widen(const MPI_Fint *narrow, int count) {
    MPI_Aint *wide = allocate(count > 0 ? count : 0, sizeof *wide);
    for (int i = 0; i < count; i++) wide[i] = narrow[i];
    return wide;
}

static void f_type_hvector(MPI_Fint *count, MPI_Fint *length, MPI_Fint *stride, MPI_Fint *oldtype, MPI_Fint *newtype,
                           MPI_Fint *ierror) {
    f_type_create_hvector(count, length, &(MPI_Aint){*stride}, oldtype, newtype, ierror);
}

static void f_type_hindexed(MPI_Fint *count, MPI_Fint *lengths, MPI_Fint *displacements, MPI_Fint *oldtype,
                            MPI_Fint *newtype, MPI_Fint *ierror) {
    MPI_Aint *wide = widen(displacements, *count);
    f_type_create_hindexed(count, lengths, wide, oldtype, newtype, ierror);
    free(wide);
}

static void f_type_struct(MPI_Fint *count, MPI_Fint *lengths, MPI_Fint *displacements, MPI_Fint *types,
                          MPI_Fint *newtype, MPI_Fint *ierror) {
    MPI_Aint *wide = widen(displacements, *count);
    f_type_create_struct(count, lengths, wide, types, newtype, ierror);
    free(wide);
}

#define BOUND(name, expression)                                                                                        \
    static void name(MPI_Fint *datatype, MPI_Fint *result, MPI_Fint *ierror) {                                         \
        MPI_Aint lower, extent;                                                                                        \
        int code = PMPI_Type_get_extent(Datatype_in(*datatype), &lower, &extent);                                      \
        if (code == MPI_SUCCESS) *result = (expression) == (MPI_Fint)(expression) ? (expression) : MPI_UNDEFINED;      \
        give(ierror, code);                                                                                            \
    }

BOUND(f_type_extent, extent)
BOUND(f_type_lb, lower)
BOUND(f_type_ub, lower + extent)
