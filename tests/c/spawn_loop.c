// ranks: 1
// Spawning again and again leaves no descriptor, mapping or process behind, however the communicator is given up.
#include "check.h"
#include <dirent.h>
#include <signal.h>
#include <unistd.h>

static int entries(const char *folder) {
    DIR *listing = opendir(folder);
    int count = 0;
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

static int shared_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[1000], access[5];
    int count = 0;
    while (fgets(line, sizeof line, maps)) count += sscanf(line, "%*s %4s", access) == 1 && access[3] == 's';
    fclose(maps);
    return count;
}

// Returns the child's process. The merged communicator is only freed, and the other one too if `is_freed`.
static int meet(MPI_Comm family, int is_child, int is_freed) {
    MPI_Comm all;
    int process = getpid(), found;
    MPI_Intercomm_merge(family, is_child, &all);
    MPI_Iprobe(MPI_ANY_SOURCE, 9, all, &found, MPI_STATUS_IGNORE);
    MPI_Bcast(&process, 1, MPI_INT, 1, all), MPI_Barrier(all), MPI_Comm_free(&all);
    is_freed ? MPI_Comm_free(&family) : MPI_Comm_disconnect(&family);
    return process;
}

static int spawn(char *program, int is_freed) {
    MPI_Comm family;
    char *arguments[] = {is_freed ? "free" : NULL, NULL};
    MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, WORLD, &family, MPI_ERRCODES_IGNORE);
    return meet(family, 0, is_freed);
}

static int ends(int process) {
    for (double start = now(); now() < start + 20; away(2))
        if (kill(process, 0)) return 1;
    return 0;
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) return meet(parent, 1, argc > 1), MPI_Finalize();
    CHECK(ends(spawn(argv[0], 0)), "a child that has disconnected does not end");
    int files = entries("/proc/self/fd"), threads = entries("/proc/self/task"), mappings = shared_mappings();
    for (int round = argc > 1 ? atoi(argv[1]) : 1; round > 0; round--) {
        // A child that has only freed its communicator waits in Finalize, until a later spawn answers it.
        int waiting = spawn(argv[0], 1);
        for (double start = now(); !kill(waiting, 0); spawn(argv[0], 0)) CHECK(now() < start + 30, "a child stays");
    }
    CHECK(entries("/proc/self/fd") == files, "descriptors leak");
    CHECK(entries("/proc/self/task") == threads, "threads leak");
    CHECK(shared_mappings() == mappings, "mappings leak");
    return end();
}
