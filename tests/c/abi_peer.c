// ranks: 2
// Built by MPICH or Open MPI, this passes each kind of value that their ABIs spell differently. It keeps to MPI 3.1.
#define OMPI_OMIT_MPI1_COMPAT_DECLS 0
#include <stdint.h>

#include "abi.h"

// Open MPI's library has these, while its header shows them only in some builds.
#if defined(OPEN_MPI) && !defined(MPI_LB)
extern struct ompi_predefined_datatype_t ompi_mpi_lb, ompi_mpi_ub;
#define MPI_LB ((MPI_Datatype)&ompi_mpi_lb)
#define MPI_UB ((MPI_Datatype)&ompi_mpi_ub)
#endif

enum { MANY = 300 };

static int other;

static void messages(void) {
    int in[MANY], out[MANY], flag, index;
    MPI_Request requests[2 * MANY], stale;
    MPI_Status status = {.MPI_ERROR = 77}, statuses[2 * MANY];
    MPI_Sendrecv(&rank, 1, MPI_INT, other, 5, in, 9, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    EXPECT(status.MPI_SOURCE == other && status.MPI_TAG == 5 && status.MPI_ERROR == 77 && count_of(&status, MPI_INT) == 1);
    MPI_Iprobe(other, MANY, WORLD, &flag, &status), EXPECT(!flag && status.MPI_TAG == 5);
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    EXPECT(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG && count_of(&status, MPI_INT) == 0);

    for (int i = 0; i < MANY; i++) {
        out[i] = i + rank;
        MPI_Irecv(&in[i], 1, MPI_INT, other, i, WORLD, &requests[i]);
        MPI_Isend(&out[i], 1, MPI_INT, other, i, WORLD, &requests[MANY + i]);
    }
    stale = requests[0];
    for (int i = 0; i < 2 * MANY; i++) EXPECT(MPI_Request_f2c(MPI_Request_c2f(requests[i])) == requests[i]);
    MPI_Waitall(2 * MANY, requests, statuses);
    for (int i = 0; i < MANY; i++) EXPECT(in[i] == i + other && statuses[i].MPI_TAG == i && requests[i] == MPI_REQUEST_NULL);
    MPI_Waitany(MANY, requests, &index, MPI_STATUS_IGNORE), EXPECT(index == MPI_UNDEFINED);
    return_errors(1), REFUSED(MPI_ERR_REQUEST, MPI_Wait(&stale, MPI_STATUS_IGNORE));

    MPI_Send(out, 2, MPI_INT, other, 0, WORLD);
    MPI_Irecv(in, 1, MPI_INT, other, 0, WORLD, requests);
    REFUSED(MPI_ERR_IN_STATUS, MPI_Waitall(1, requests, statuses)), REFUSED(MPI_ERR_TRUNCATE, statuses[0].MPI_ERROR);
    REFUSED(MPI_ERR_RANK, MPI_Send(out, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    REFUSED(MPI_ERR_TAG, MPI_Irecv(in, 1, MPI_INT, other, -2, WORLD, requests));
    REFUSED(MPI_ERR_TYPE, MPI_Send(out, 1, MPI_DATATYPE_NULL, other, 0, WORLD)), return_errors(0);

    MPI_Count huge;
    MPI_Fint fortran[8];
    MPI_Status_set_elements_x(&status, MPI_BYTE, 5LL << 32), MPI_Status_set_cancelled(&status, 1);
    MPI_Status_c2f(&status, fortran), MPI_Status_f2c(fortran, statuses);
    MPI_Get_elements_x(statuses, MPI_BYTE, &huge), MPI_Test_cancelled(statuses, &flag), EXPECT(huge == 5LL << 32 && flag);
}

static MPI_Datatype expected_type;

static void add(void *in, void *inout, int *length, MPI_Datatype *type) {
    EXPECT(*type == expected_type);
    for (int i = 0; i < *length; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void collectives(void) {
    int pair[2] = {rank + 1, rank + 1}, ones[2] = {1, 1}, places[2] = {0, sizeof(int)};
    MPI_Datatype types[2] = {MPI_INT};
    MPI_Op op;
    MPI_Type_contiguous(1, MPI_INT, &types[1]), MPI_Type_commit(&types[1]), MPI_Op_create(add, 1, &op);
    for (int i = 0; i < 2; i++) expected_type = types[i], MPI_Allreduce(MPI_IN_PLACE, &pair[i], 1, types[i], op, WORLD);
    EXPECT(pair[0] == 3 && pair[1] == 3);
    pair[0] = pair[1] = rank;
    MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, pair, ones, places, types, WORLD), EXPECT(pair[0] == 0 && pair[1] == 1);
    MPI_Op_free(&op), MPI_Type_free(&types[1]), EXPECT(op == MPI_OP_NULL && types[1] == MPI_DATATYPE_NULL);

    // A handle that MPI ignores may hold anything.
    MPI_Datatype unset = (MPI_Datatype)64;
    MPI_Gather(&other, 1, MPI_INT, pair, 1, rank ? unset : MPI_INT, 0, WORLD), EXPECT(rank || (pair[0] == 1 && pair[1] == 0));
    pair[rank] = rank + 5;
    MPI_Allgather(MPI_IN_PLACE, 0, unset, pair, 1, MPI_INT, WORLD), EXPECT(pair[0] == 5 && pair[1] == 6);

    MPI_Comm inter;
    int value = rank + 10;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, other, 1, &inter);
    MPI_Bcast(&value, 1, MPI_INT, rank ? 0 : MPI_ROOT, inter), EXPECT(value == 10), MPI_Comm_free(&inter);
}

static void topologies(void) {
    int ends[2], kind, weighted, ranks[2] = {MPI_PROC_NULL, 1};
    MPI_Comm line, graph;
    MPI_Group group;
    MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line), MPI_Topo_test(line, &kind), EXPECT(kind == MPI_CART);
    MPI_Cart_shift(line, 0, 1, &ends[0], &ends[1]), EXPECT(ends[rank] == MPI_PROC_NULL && ends[other] == other);
    MPI_Comm_compare(line, WORLD, &kind), EXPECT(kind == MPI_CONGRUENT);
    MPI_Dist_graph_create_adjacent(WORLD, 2, ends, MPI_UNWEIGHTED, 2, ends, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors_count(graph, &kind, &kind, &weighted), EXPECT(!weighted);
    int got[2] = {-9, -9}, ones[2] = {1, 1};
    MPI_Aint places[2] = {0, sizeof(int)};
    MPI_Datatype types[2] = {MPI_INT, MPI_INT};
    MPI_Neighbor_alltoallw((int[]){rank, rank}, ones, places, types, got, ones, places, types, graph);
    EXPECT(got[rank] == -9 && got[other] == other);
    MPI_Comm_group(graph, &group), MPI_Group_translate_ranks(group, 2, ranks, group, ends);
    EXPECT(ends[0] == MPI_PROC_NULL && ends[1] == 1);
    MPI_Group_free(&group), MPI_Comm_free(&graph), MPI_Comm_free(&line);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &line), MPI_Comm_size(line, &kind), EXPECT(kind == 2);
    MPI_Comm_free(&line);
}

static void datatypes(void) {
    // A block length of 19 is the standard ABI's MPI_DISTRIBUTE_DFLT_DARG.
    int distributions[2] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK}, blocks[2] = {19, MPI_DISTRIBUTE_DFLT_DARG};
    int integers[12], bytes, unused, combiner;
    MPI_Aint lower, extent;
    MPI_Datatype type, old;
    MPI_Type_create_darray(2, rank, 2, (int[]){20, 1}, distributions, blocks, (int[]){2, 1}, MPI_ORDER_FORTRAN, MPI_BYTE, &type);
    MPI_Type_size(type, &bytes), EXPECT(bytes == (rank ? 1 : 19));
    MPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner), EXPECT(combiner == MPI_COMBINER_DARRAY);
    MPI_Type_get_contents(type, 12, 0, 1, integers, NULL, &old), EXPECT(old == MPI_BYTE && integers[11] == MPI_ORDER_FORTRAN);
    EXPECT(!memcmp(integers + 5, distributions, sizeof blocks) && !memcmp(integers + 7, blocks, sizeof blocks));
    MPI_Type_free(&type);
    MPI_Type_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){-3, 0, 9}, (MPI_Datatype[]){MPI_LB, MPI_INT, MPI_UB}, &type);
    MPI_Type_lb(type, &lower), MPI_Type_extent(type, &extent), EXPECT(lower == -3 && extent == 12), MPI_Type_free(&type);
    MPI_Type_size(MPI_DOUBLE_INT, &bytes), EXPECT(bytes == 12 && MPI_Type_f2c(MPI_Type_c2f(MPI_DOUBLE)) == MPI_DOUBLE);
}

static MPI_Comm seen_comm;
static int seen_code;

static int refuse_deletion(MPI_Comm comm, int keyval, void *value, void *code) { return seen_comm = comm, *(int *)code; }
static void handle(MPI_Comm *comm, int *code, ...) { seen_comm = *comm, seen_code = *code; }
static int query(void *state, MPI_Status *status) {
    return status->MPI_SOURCE = MPI_PROC_NULL, MPI_Status_set_elements(status, MPI_INT, 3);
}
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return MPI_SUCCESS; }

static void callbacks(void) {
    int key, code, class, flag, *value;
    MPI_Comm comm, copy;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_create_errhandler(handle, &handler), MPI_Comm_set_errhandler(comm, handler);
    REFUSED(MPI_ERR_ROOT, MPI_Bcast(&key, 1, MPI_INT, 7, comm)), EXPECT(seen_comm == comm && seen_code == MPI_ERR_ROOT);
#ifdef MPIX_ERR_REVOKED
    EXPECT(class_of(MPIX_ERR_REVOKED) == MPIX_ERR_REVOKED);
#endif
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &value, &flag);
    MPI_Add_error_class(&class), EXPECT(class > MPI_ERR_LASTCODE && *value == class);
    MPI_Add_error_code(class, &code), EXPECT(class_of(code) == class);

    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, refuse_deletion, &key, &code), MPI_Comm_set_attr(comm, key, &class);
    MPI_Comm_dup(comm, &copy), MPI_Comm_get_attr(copy, key, &value, &flag), EXPECT(flag && value == &class);
    EXPECT(MPI_Comm_delete_attr(copy, key) == code && seen_comm == copy && seen_code == code);
    code = 90, EXPECT(MPI_Comm_delete_attr(copy, key) == 90);
    code = MPI_SUCCESS, MPI_Comm_free(&copy), MPI_Comm_free(&comm), MPI_Errhandler_free(&handler);
    MPI_Comm_free_keyval(&key), EXPECT(key == MPI_KEYVAL_INVALID);
    MPI_Comm_get_attr(WORLD, MPI_IO, &value, &flag), EXPECT(flag && *value == MPI_ANY_SOURCE);

    MPI_Request request;
    MPI_Status status;
    MPI_Grequest_start(query, release, cancel, NULL, &request), MPI_Grequest_complete(request), MPI_Wait(&request, &status);
    EXPECT(status.MPI_SOURCE == MPI_PROC_NULL && count_of(&status, MPI_INT) == 3);
}

static void texts(void) {
    struct { char name[MPI_MAX_OBJECT_NAME], guard; } room = {.guard = 1};
    char text[300] = "", key[MPI_MAX_INFO_KEY];
    int length, flag;
    MPI_Info info;
    MPI_Comm_set_name(MPI_COMM_SELF, memset(text, 'x', sizeof text - 1)), MPI_Comm_get_name(MPI_COMM_SELF, room.name, &length);
    EXPECT(length == MPI_MAX_OBJECT_NAME - 1 && strlen(room.name) == length && room.guard == 1);
    MPI_Comm_get_info(WORLD, &info), MPI_Info_get_nkeys(info, &length), EXPECT(length > 0);
    for (int i = 0; i < length; i++) MPI_Info_get_nthkey(info, i, key), MPI_Info_get(info, key, 9, text, &flag), EXPECT(flag);
    MPI_Info_set(info, "long", memset(text, 'x', sizeof text - 1)), MPI_Info_get_valuelen(info, "long", &length, &flag);
    EXPECT(length < MPI_MAX_INFO_VAL), MPI_Info_free(&info);
}

static void windows_and_files(const char *name) {
    int *base, *flavor, *model, flag, mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    MPI_Win window;
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &flag), MPI_Win_get_attr(window, MPI_WIN_MODEL, &model, &flag);
    EXPECT(*flavor == MPI_WIN_FLAVOR_ALLOCATE && *model == MPI_WIN_UNIFIED);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window), MPI_Put(&rank, 1, MPI_INT, other, 0, 1, MPI_INT, window);
    MPI_Put(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window), MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, MPI_MODE_NOCHECK, window), EXPECT(*base == other), MPI_Win_unlock(rank, window);
    MPI_Win_free(&window), EXPECT(window == MPI_WIN_NULL);

    MPI_File file;
    MPI_Offset position;
    REFUSED(MPI_ERR_NO_SUCH_FILE, MPI_File_open(WORLD, name, MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file), MPI_File_get_amode(file, &flag), EXPECT(flag == mode);
    EXPECT(MPI_File_f2c(MPI_File_c2f(file)) == file && MPI_File_c2f(MPI_FILE_NULL) == 0);
    MPI_File_write_at_all(file, rank, "ab" + rank, 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_File_sync(file), MPI_Barrier(WORLD);
    MPI_File_seek(file, 0, MPI_SEEK_END), MPI_File_get_position(file, &position), EXPECT(position == 2);
    MPI_File_close(&file), EXPECT(file == MPI_FILE_NULL);
}

static void failed_spawn(void) {
    int codes[3] = {0, 0, 53};
    MPI_Comm children;
    return_errors(1);
    REFUSED(MPI_ERR_SPAWN, MPI_Comm_spawn("/nowhere", MPI_ARGV_NULL, rank ? 0 : 2, MPI_INFO_NULL, 0, WORLD, &children, codes));
    EXPECT(codes[0] == MPI_ERR_SPAWN && codes[1] == MPI_ERR_SPAWN && codes[2] == 53), return_errors(0);
}

// A profiler's definition sees the program's calls and no others.
static int size_calls;

int MPI_Comm_size(MPI_Comm comm, int *size) { return size_calls++, PMPI_Comm_size(comm, size); }

int main(int argc, char **argv) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int number;
    begin(MPI_THREAD_FUNNELED), other = 1 - rank;
    MPI_Get_library_version(version, &number), EXPECT(!strncmp(version, "Partita", 7) && strlen(version) == number);
    MPI_Query_thread(&number), EXPECT(number == MPI_THREAD_FUNNELED && size == 2);
    messages(), collectives(), topologies(), datatypes(), callbacks(), texts(), windows_and_files(argv[1]), failed_spawn();
    EXPECT(size_calls == 2);
    return end();
}
