// ranks: 3
// Prints, and then ends, in the way that the first argument names.
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static void print_lines(void) {
    for (int step = 0; step < 10; step++) printf("rank %d step %d\n", rank, step);
    MPI_Barrier(WORLD);
}

// All ranks are in the middle of a line at the same time, on both streams.
static void print_in_pieces(void) {
    for (FILE **stream = (FILE *[]){stdout, stderr, NULL}; *stream; stream++) {
        for (int piece = 0; piece < 100; piece++) {
            for (int i = 0; i < 1000; i++) fputc('a' + rank, *stream);
            fflush(*stream), MPI_Barrier(WORLD);
        }
        fputc('\n', *stream);
    }
}

static void *read_line(void *stream) {
    char line[80];
    return fgets(line, sizeof line, stream) ? stream : NULL;
}

static void *keep_locked(void *stream) {
    flockfile(stream);
    fputs("never finished", stream), pause();
    return NULL;
}

// One thread waits for input and one holds standard output, while an older file has unwritten data.
static void block_streams(const char *file) {
    int ends[2];
    pthread_t thread;
    fputs("results", fopen(file, "w"));
    CHECK(pipe(ends) == 0, "no pipe");
    FILE *input = fdopen(ends[0], "r");
    pthread_create(&thread, NULL, read_line, input), pthread_create(&thread, NULL, keep_locked, stdout);
    for (FILE **stream = (FILE *[]){input, stdout, NULL}; *stream; stream++)
        while (ftrylockfile(*stream) == 0) funlockfile(*stream), away(1);
}

// Nothing that was opened since the descriptors were closed has taken their numbers.
static void check_closed(void) {
    for (int step = 0; step < 3; step++) {
        int sum = 1;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK(sum == size, "wrong sum");
    }
    for (int fd = 0; fd < 2; fd++) {
        char path[32], file[64] = "";
        sprintf(path, "/proc/self/fd/%d", fd);
        CHECK(readlink(path, file, sizeof file - 1) < 0 || !strcmp(file, "/dev/null"), file);
        CHECK(write(fd, "x", 1) < 0, "a closed descriptor takes data");
    }
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    if (!strcmp(how, "close-before")) close(0), close(1);
    begin(MPI_THREAD_FUNNELED);
    if (!strcmp(how, "close-after")) close(0), close(1);
    if (!strncmp(how, "close", 5)) check_closed();
    else if (!strcmp(how, "pieces")) print_in_pieces();
    else print_lines();
    if (rank == 1 && argc > 2) block_streams(argv[2]);
    if (rank == 1 && !strcmp(how, "kill")) raise(SIGKILL);
    if (rank == 1 && !strcmp(how, "abort")) MPI_Abort(WORLD, 3);
    if (rank == 1 && !strcmp(how, "error")) MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD);
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}
