/* What the glue needs before the generated declarations of its ABI.
 *
 * The glue does not include mpi.h, since Fortran takes some of its names. An MPI_ constant here is a plain integer: a
 * handle has its Fortran value, and a special address its value in C. */

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "peers/closure.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the Fortran bindings are written for little-endian processors"
#endif

typedef int MPI_Fint;
typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;
/* In each ABI a Fortran status is the C one, byte for byte. */
typedef MPI_Fint MPI_Status;

/* A helper of hundreds of calls. Copies of it would only slow the build. */
#define SHARED __attribute__((noinline, unused)) static

/* Exports a function under the names that follow. */
#define NAMES_OF(function) extern __typeof__(function) __attribute__((alias(#function)))
