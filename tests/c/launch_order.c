// ranks: 3
// Takes the steps that its argument spells. Rank R follows argument R + 1, or the last one.
//   i F    MPI_Init, MPI_Finalize              z      sleep
//   I      MPI_Init and a barrier              |      take the rest in an exit handler
//   ( )    open or close a session             m ? w  make a file, require it, wait for it
//   2 3    a sum among the first 2 or 3 ranks  _ x    _exit, exec
#include "check.h"
#include <string.h>
#include <unistd.h>

static MPI_Session sessions[4];
static int open_sessions;
static const char *at_exit = "";

static void sum_in_newest_session(int members) {
    MPI_Group all, group;
    MPI_Comm comm;
    int sum = 1;
    MPI_Group_from_session_pset(sessions[open_sessions - 1], "mpi://WORLD", &all);
    MPI_Group_incl(all, members, (int[]){0, 1, 2}, &group);
    MPI_Comm_create_from_group(group, "sum", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    if (sum != members) abort();
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Group_free(&all);
}

static void take(const char *steps) {
    for (; *steps; steps++) switch (*steps) {
        case 'I': begin(MPI_THREAD_SINGLE), MPI_Barrier(WORLD); break;
        case 'i': begin(MPI_THREAD_SINGLE); break;
        case 'F': MPI_Finalize(); break;
        case '(': MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &sessions[open_sessions++]); break;
        case ')': MPI_Session_finalize(&sessions[--open_sessions]); break;
        case '2':
        case '3': sum_in_newest_session(*steps - '0'); break;
        case 'z': away(200); break;
        case 'm': fclose(fopen("mark", "w")); break;
        case '?': if (access("mark", F_OK)) abort(); break;
        case 'w': while (access("mark", F_OK)) away(5); break;
        case '_': _exit(0);
        case 'x': execlp("true", "true", NULL), abort();
        case '|': at_exit = steps + 1; return;
        default: abort();
    }
}

static void take_the_rest(void) { take(at_exit); }

int main(int argc, char **argv) {
    const char *number = getenv("PMI_RANK");
    int own = 1 + (number ? atoi(number) : 0);
    atexit(take_the_rest);
    take(argv[own < argc ? own : argc - 1]);
    return 0;
}
