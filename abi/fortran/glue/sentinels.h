/* The variables whose addresses Fortran passes for MPI_IN_PLACE, MPI_STATUS_IGNORE and their like.
 *
 * Each ABI defines is_bottom(address), is_in_place(address) and so on. A program may hold its own copy of a common
 * block, which then replaces the one here, so the variables are exported and never reached through a local name. */

/* The linker prefers initialized data to a common block, so that libraries loaded apart still share one address. */
#define SENTINEL __attribute__((section(".data"), aligned(64)))

#if defined(MPICH_ABI)

SENTINEL struct { MPI_Fint bottom, in_place, status_ignore[MPI_F_STATUS_SIZE]; } mpipriv1_;
SENTINEL struct { MPI_Fint statuses_ignore[MPI_F_STATUS_SIZE], errcodes_ignore; } mpipriv2_;
SENTINEL struct { char argvs_null, argv_null; } mpiprivc_;
SENTINEL MPI_Fint mpifcmb5_, mpifcmb9_, mpifcmba_;

#define F08(name) __mpi_f08_link_constants_MOD_mpi_##name
SENTINEL char F08(argv_null), F08(argvs_null);
SENTINEL MPI_Fint F08(errcodes_ignore), F08(unweighted), F08(weights_empty), F08(buffer_automatic);
extern MPI_Fint MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
extern MPI_Fint MPIR_F08_MPI_STATUS_IGNORE_OBJ[], MPIR_F08_MPI_STATUSES_IGNORE_OBJ[];

#define is_bottom(at) (at == &mpipriv1_.bottom || at == &MPIR_F08_MPI_BOTTOM)
#define is_in_place(at) (at == &mpipriv1_.in_place || at == &MPIR_F08_MPI_IN_PLACE)
#define is_automatic(at) (at == &mpifcmba_ || at == &F08(buffer_automatic))
#define is_status_ignore(at)                                                                                           \
    (at == mpipriv1_.status_ignore || at == mpipriv2_.statuses_ignore || at == MPIR_F08_MPI_STATUS_IGNORE_OBJ ||       \
     at == MPIR_F08_MPI_STATUSES_IGNORE_OBJ)
#define is_errcodes_ignore(at) (at == &mpipriv2_.errcodes_ignore || at == &F08(errcodes_ignore))
#define is_argv_null(at) (at == &mpiprivc_.argv_null || at == &F08(argv_null))
#define is_argvs_null(at) (at == &mpiprivc_.argvs_null || at == &F08(argvs_null))
#define is_unweighted(at) (at == &mpifcmb5_ || at == &F08(unweighted))
#define is_weights_empty(at) (at == &mpifcmb9_ || at == &F08(weights_empty))
#define F08_AUTOMATIC (&F08(buffer_automatic))

extern int *const MPI_UNWEIGHTED, *const MPI_WEIGHTS_EMPTY;
extern MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;

__attribute__((constructor)) static void tell_c_of_the_sentinels(void) {
    MPI_F_STATUS_IGNORE = mpipriv1_.status_ignore;
    MPI_F_STATUSES_IGNORE = mpipriv2_.statuses_ignore;
}

#else

#if defined(OPENMPI_ABI)
/* The C library defines them. This ABI has no MPI_BUFFER_AUTOMATIC. */
#define COMMON(name) mpi_fortran_##name##_
#define STORAGE extern
#define is_automatic(at) false
#define MPI_BUFFER_AUTOMATIC 0
#define F08_AUTOMATIC NULL
#else
#define COMMON(name) partita_##name##_
#define STORAGE SENTINEL
SENTINEL MPI_Fint COMMON(buffer_automatic);
#define is_automatic(at) (at == &COMMON(buffer_automatic))
#define F08_AUTOMATIC (&COMMON(buffer_automatic))
#endif

STORAGE MPI_Fint COMMON(bottom), COMMON(in_place), COMMON(errcodes_ignore), COMMON(unweighted), COMMON(weights_empty);
STORAGE MPI_Fint COMMON(status_ignore)[MPI_F_STATUS_SIZE], COMMON(statuses_ignore)[MPI_F_STATUS_SIZE];
STORAGE char COMMON(argv_null), COMMON(argvs_null);

#define is_bottom(at) (at == &COMMON(bottom))
#define is_in_place(at) (at == &COMMON(in_place))
#define is_status_ignore(at) (at == COMMON(status_ignore) || at == COMMON(statuses_ignore))
#define is_errcodes_ignore(at) (at == &COMMON(errcodes_ignore))
#define is_argv_null(at) (at == &COMMON(argv_null))
#define is_argvs_null(at) (at == &COMMON(argvs_null))
#define is_unweighted(at) (at == &COMMON(unweighted))
#define is_weights_empty(at) (at == &COMMON(weights_empty))

#endif

#if defined(STANDARD_ABI)
extern MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

__attribute__((constructor)) static void tell_c_of_the_sentinels(void) {
    MPI_F_STATUS_IGNORE = MPI_F08_STATUS_IGNORE = COMMON(status_ignore);
    MPI_F_STATUSES_IGNORE = MPI_F08_STATUSES_IGNORE = COMMON(statuses_ignore);
}
#endif
