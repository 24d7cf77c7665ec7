// ranks: 2
// Rank 1 crashes in the way that the argument names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int *volatile nowhere;
static sem_t locked;

__attribute__((noinline)) static void culprit(void) { *nowhere = 1; }

__attribute__((noinline)) static int descend(int depth) {
    volatile char page[4096];
    page[0] = (char)depth;
    return nowhere ? 0 : descend(depth + 1) + page[0];
}

static void own_handler(int signal) { _exit(signal + 30); }

// A library whose constructor never returns keeps the loader's lock for ever.
static void *load(void *library) { return dlopen(library, RTLD_NOW); }

static void tell(int signal) { (void)signal, sem_post(&locked); }

int main(int argc, char **argv) {
    const char *how = argv[1];
    if (!strcmp(how, "handled")) signal(SIGSEGV, own_handler);
    MPI_Init(&argc, &argv);
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) {
        if (!strcmp(how, "overflow")) descend(0);
        if (!strcmp(how, "abort")) abort();
        if (!strcmp(how, "locked")) {
            pthread_t thread;
            sem_init(&locked, 0, 0);
            signal(SIGUSR1, tell);
            pthread_create(&thread, NULL, load, argv[2]);
            while (sem_wait(&locked)) continue;
        }
        culprit();
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
