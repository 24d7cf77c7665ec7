// Choosing the rows that a benchmark runs, and the figure that it prints for each.
#include <stdlib.h>
#include <string.h>

// Whether the command line names a prefix of the row's name, or no row at all.
static int selected(const char *name, int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (!strncmp(name, argv[i], strlen(argv[i]))) return 1;
    return argc == 1;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}
