// ranks: 2
// A program that cannot be started, or ends before MPI_Init, is an error on all ranks. With an argument, a child fails.
#include "check.h"
#include <string.h>

static void refused(char *program, const char *key, const char *value, const char *cause) {
    MPI_Comm children = WORLD;
    MPI_Info info;
    char text[MPI_MAX_ERROR_STRING];
    int codes[2] = {0}, class, length;
    MPI_Info_create(&info), MPI_Info_set(info, key, value);
    int code = MPI_Comm_spawn(rank ? NULL : program, MPI_ARGV_NULL, 2, info, 0, WORLD, &children, codes);
    MPI_Error_class(code, &class), MPI_Error_string(code, text, &length), MPI_Info_free(&info);
    CHECK(class == MPI_ERR_SPAWN && codes[1] == MPI_ERR_SPAWN && children == MPI_COMM_NULL, text);
    CHECK(strstr(text, program) && strstr(text, cause), text);
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    int is_child = other != MPI_COMM_NULL;
    if (argc > 1) {
        if (!is_child) MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
        if (!strcmp(argv[1], "late")) return MPI_Comm_disconnect(&other), MPI_Finalize(), is_child ? 7 : 0;
        MPI_Barrier(other);
        if (is_child) _Exit(7);
        char text[MPI_MAX_ERROR_STRING];
        int length;
        MPI_Comm_set_errhandler(other, MPI_ERRORS_RETURN);
        MPI_Error_string(MPI_Recv(NULL, 0, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE), text, &length);
        CHECK(strstr(text, "rank 0 of job 1"), text);
        CHECK(MPI_Comm_disconnect(&other) != MPI_SUCCESS && other == MPI_COMM_NULL, "the disconnect has succeeded");
        return end();
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    refused("no-such-program", "path", "/", "there is no such program");
    refused("/etc/passwd", "path", "/", "not executable");
    refused("true", "wdir", "/no/such/folder", "no folder /no/such/folder");
    refused("true", "host", "elsewhere.invalid", "other hosts");
    refused("true", "host", "localhost", "ended with status 0");
    refused("false", "wdir", "/", "ended with status 1");
    return end();
}
