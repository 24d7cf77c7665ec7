// ranks: 2
// Two programs are spawned, and every protocol runs across the two jobs. A third job then meets the first one.
#include "check.h"
#include <string.h>
#include <unistd.h>

enum { LONG = 300000 };
static int out[2 * LONG], in[2 * LONG];

static void traffic(MPI_Comm all) {
    int me, n, sum;
    MPI_Comm_rank(all, &me), MPI_Comm_size(all, &n);
    int next = (me + 1) % n, before = (me + n - 1) % n;
    for (int i = 0; i < 2 * LONG; i++) out[i] = me + i;
    for (int count = 1; count <= LONG; count *= 60) {
        MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, MPI_ANY_SOURCE, 0, all, MPI_STATUS_IGNORE);
        CHECK(in[0] == before && in[count - 1] == before + count - 1, "a message is wrong");
    }
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, all);
    MPI_Allreduce(out, in, LONG, MPI_INT, MPI_SUM, all);
    CHECK(sum == n * (n - 1) / 2 && in[LONG - 1] == sum + n * (LONG - 1), "an allreduce is wrong");

    for (int count = 8; count <= LONG; count *= 10000) {
        MPI_Request both[2];
        MPI_Psend_init(out, 4, count, MPI_INT, next, 1, all, MPI_INFO_NULL, &both[0]);
        MPI_Precv_init(in, 4, count, MPI_INT, before, 1, all, MPI_INFO_NULL, &both[1]);
        MPI_Startall(2, both), MPI_Pready_range(0, 3, both[0]), MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
        CHECK(in[4 * count - 1] == before + 4 * count - 1, "a partitioned transfer is wrong");
        MPI_Request_free(&both[0]), MPI_Request_free(&both[1]);
    }

    long *words, own = me, old;
    MPI_Win win;
    MPI_Win_allocate(16, 8, MPI_INFO_NULL, all, &words, &win);
    words[0] = 0;
    MPI_Win_fence(0, win), MPI_Put(&own, 1, MPI_LONG, next, 1, 1, MPI_LONG, win), MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int i = 0; i < 5; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(&old, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win), MPI_Win_flush(0, win);
        old++;
        MPI_Put(&old, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win), MPI_Win_unlock(0, win);
    }
    MPI_Barrier(all);
    MPI_Win_lock(MPI_LOCK_SHARED, me, 0, win);
    CHECK(words[1] == before && (me > 0 || words[0] == 5 * n), "a window is wrong");
    MPI_Win_unlock(me, win), MPI_Win_free(&win);

    MPI_File file;
    char path[100];
    sprintf(path, "/tmp/partita-spawn-%d", getpid()), MPI_Bcast(path, sizeof path, MPI_CHAR, 0, all);
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(!MPI_File_open(all, path, mode, MPI_INFO_NULL, &file), "cannot open a file");
    MPI_File_write_ordered(file, &me, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_Barrier(all);
    MPI_File_read_at_all(file, next * sizeof me, &sum, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_File_close(&file);
    CHECK(sum == next, "a file is wrong");

    MPI_Comm near;
    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &near);
    MPI_Win_allocate_shared(8, 8, MPI_INFO_NULL, near, &words, &win);
    MPI_Win_free(&win), MPI_Comm_free(&near);
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm parent, family, all, third, three, crossed;
    MPI_Comm_get_parent(&parent);
    int codes[2] = {-1, -1}, *number, known, is_child = parent != MPI_COMM_NULL;
    if (argc > 1 && !strcmp(argv[1], "third")) {
        // It has met only the children, who bring the parents along.
        MPI_Intercomm_merge(parent, 1, &third);
        MPI_Intercomm_create(WORLD, 0, third, 0, 5, &crossed);
        MPI_Intercomm_merge(crossed, 1, &all), traffic(all);
        return MPI_Finalize();
    }
    if (is_child) {
        char folder[100], name[MPI_MAX_OBJECT_NAME];
        MPI_Comm_get_attr(WORLD, MPI_APPNUM, &number, &known), MPI_Comm_get_name(parent, name, codes);
        CHECK(size == 2 && known && *number == rank && !strcmp(name, "MPI_COMM_PARENT"), "the job is wrong");
        CHECK(rank ? argc == 3 && !strcmp(argv[1], ":") && !strcmp(argv[2], "a=b") : argc == 1, "wrong arguments");
        CHECK(!rank || !strcmp(getcwd(folder, sizeof folder), "/"), "the folder is wrong");
        family = parent;
    } else {
        MPI_Info infos[2] = {MPI_INFO_NULL};
        MPI_Info_create(&infos[1]), MPI_Info_set(infos[1], "wdir", "/");
        char *commands[] = {argv[0], argv[0]}, **arguments[] = {(char *[]){NULL}, (char *[]){":", "a=b", NULL}};
        MPI_Comm_spawn_multiple(2, commands, arguments, (int[]){1, 1}, infos, size - 1, WORLD, &family, codes);
        CHECK(codes[0] == MPI_SUCCESS && codes[1] == MPI_SUCCESS, "the codes are wrong");
    }
    MPI_Intercomm_merge(family, is_child, &all);
    traffic(all);

    MPI_Comm bridge = MPI_COMM_NULL, children_first;
    if (is_child) {
        MPI_Comm_spawn(argv[0], (char *[]){"third", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &third, MPI_ERRCODES_IGNORE);
        MPI_Intercomm_merge(third, 0, &bridge);
    }
    MPI_Intercomm_merge(family, !is_child, &children_first);
    MPI_Intercomm_create(children_first, 0, bridge, 2, 5, &crossed);
    MPI_Intercomm_merge(crossed, 0, &three), traffic(three);

    // The other communicators keep the jobs connected.
    MPI_Comm_disconnect(&family), MPI_Comm_get_parent(&parent);
    CHECK(parent == MPI_COMM_NULL, "the parent is still there");
    MPI_Barrier(all);
    return is_child ? MPI_Finalize() : end();
}
