// ranks: 2
// File errors have their classes, reach every rank of a collective call, and are logged if the program does not look.
#include "abi.h"
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static MPI_File failed_file;
static void remember(MPI_File *file, int *code, ...) { failed_file = *file; }

int main(void) {
    begin(MPI_THREAD_SINGLE);
    EXPECT(chdir(getenv("FOLDER")) == 0);
    static char data[8192];
    MPI_File file;
    MPI_Status status;
    MPI_Info none = MPI_INFO_NULL;
    REFUSED(MPI_ERR_AMODE, MPI_File_open(WORLD, "limited", MPI_MODE_RDONLY | MPI_MODE_CREATE, none, &file));
    REFUSED(MPI_ERR_NO_SUCH_FILE, MPI_File_delete("missing", none));

    MPI_File_open(WORLD, "limited", MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE, none, &file);
    REFUSED(MPI_ERR_ACCESS, MPI_File_read(file, data, 1, MPI_BYTE, &status));
    REFUSED(MPI_ERR_UNSUPPORTED_DATAREP, MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "other", none));
    REFUSED(MPI_ERR_ARG, MPI_File_seek(file, -1, MPI_SEEK_SET));
    REFUSED(MPI_ERR_IO, MPI_File_write_all_end(file, data, &status));
    int expected = rank ? MPI_ERR_COUNT : MPI_ERR_ARG;
    REFUSED(expected, MPI_File_write_all(file, data, rank ? -1 : 1, MPI_BYTE, &status));
    REFUSED(expected, MPI_File_write_ordered(file, data, rank ? -1 : 1, MPI_BYTE, &status));

    // Neither result is looked at.
    MPI_File missing;
    MPI_File_open(WORLD, "missing", MPI_MODE_RDONLY, none, &missing);
    MPI_File_read(missing, data, 1, MPI_BYTE, &status);

    // The kernel cuts the write of rank 1 short, and refuses the rest.
    MPI_Errhandler handler;
    MPI_File_create_errhandler(remember, &handler), MPI_File_set_errhandler(file, handler), MPI_Errhandler_free(&handler);
    struct rlimit before;
    signal(SIGXFSZ, SIG_IGN), getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){(1l << 32) + 10000, before.rlim_max});
    REFUSED(MPI_ERR_IO, MPI_File_write_at_all(file, (1l << 32) + rank * sizeof data, data, sizeof data, MPI_BYTE, &status));
    EXPECT(failed_file == file);
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT(MPI_File_close(&file) == MPI_SUCCESS);
    return end();
}
