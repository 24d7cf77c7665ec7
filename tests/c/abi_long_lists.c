// ranks: 1
// Long arrays of requests and long tables give the same answers as short ones. With a count as its argument, the program
// also prints the processor time for each entry.
#include "abi.h"

static int count = 3000, is_timed, newest;

static void run(const char *name, void (*test)(void)) {
    clock_t start = clock();
    test();
    if (is_timed) printf("%-16s %8.0f ns\n", name, 1e9 / CLOCKS_PER_SEC * (clock() - start) / count);
}

static int nothing(void *state) { return MPI_SUCCESS; }
static int no_status(void *state, MPI_Status *status) { return MPI_SUCCESS; }
static int no_cancel(void *state, int is_complete) { return MPI_SUCCESS; }

static MPI_Request *pending(void) {
    MPI_Request *requests = malloc(count * sizeof *requests);
    for (int i = 0; i < count; i++) MPI_Grequest_start(no_status, nothing, no_cancel, NULL, &requests[i]);
    return requests;
}

static void any(void) {
    MPI_Request *up = pending(), *down = pending();
    int index, flag;
    MPI_Testany(count, up, &index, &flag, MPI_STATUS_IGNORE), EXPECT(!flag && index == MPI_UNDEFINED);
    for (int i = 0, j = count - 1; i < count; i++, j--) {
        MPI_Grequest_complete(up[i]), MPI_Waitany(count, up, &index, MPI_STATUS_IGNORE), EXPECT(index == i);
        MPI_Grequest_complete(down[j]), MPI_Testany(count, down, &index, &flag, MPI_STATUS_IGNORE), EXPECT(flag && index == j);
    }
    MPI_Waitany(count, up, &index, MPI_STATUS_IGNORE), EXPECT(index == MPI_UNDEFINED);
    free(up), free(down);
}

static void all(void) {
    MPI_Request *requests = pending();
    int flag;
    for (int i = 0; i < count; i++) {
        // A request before the place where the last call stopped becomes pending again.
        if (i == count / 2) MPI_Wait(requests, MPI_STATUS_IGNORE), MPI_Grequest_start(no_status, nothing, no_cancel, NULL, requests);
        MPI_Grequest_complete(requests[i]), MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE), EXPECT(!flag);
    }
    MPI_Grequest_complete(requests[0]), MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE);
    EXPECT(flag && requests[0] == MPI_REQUEST_NULL && requests[count - 1] == MPI_REQUEST_NULL);
    free(requests);
}

static int newest_first(MPI_Comm comm, int key, void *value, void *state) {
    EXPECT((long)value == --newest);
    return MPI_SUCCESS;
}

static void attributes(void) {
    MPI_Comm comm, copy;
    int *keys = malloc(count * sizeof *keys), is_set;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    for (long i = 0; i < count; i++)
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, newest_first, &keys[i], NULL), MPI_Comm_set_attr(comm, keys[i], (void *)i);
    MPI_Comm_dup(comm, &copy);
    for (long i = 0, value; i < count; i++) {
        MPI_Comm_get_attr(copy, keys[i], &value, &is_set), EXPECT(is_set && value == i);
        newest = i + 1, MPI_Comm_delete_attr(copy, keys[i]), MPI_Comm_free_keyval(&keys[i]);
    }
    newest = count, MPI_Comm_free(&copy), MPI_Comm_free(&comm), EXPECT(newest == 0);
    free(keys);
}

static void info_keys(void) {
    MPI_Info info;
    char key[MPI_MAX_INFO_KEY];
    MPI_Info_create(&info);
    for (int i = 0; i < count; i++) sprintf(key, "%d", i), MPI_Info_set(info, key, key);
    for (int i = 0; i < count / 2; i++) MPI_Info_get_nthkey(info, i, key), EXPECT(atoi(key) == 2 * i), MPI_Info_delete(info, key);
    for (int i = 0; i < count / 2; i++) MPI_Info_get_nthkey(info, 0, key), EXPECT(atoi(key) == 2 * i + 1), MPI_Info_delete(info, key);
    MPI_Info_free(&info);
}

static void error_codes(void) {
    int *codes = malloc(2 * count * sizeof *codes), *last, is_set;
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &is_set);
    for (int *pair = codes; pair < codes + 2 * count; pair += 2)
        MPI_Add_error_class(pair), MPI_Add_error_code(*pair, pair + 1), EXPECT(*last == *pair && class_of(pair[1]) == *pair);
    return_errors(1), REFUSED(MPI_ERR_ARG, MPI_Remove_error_class(*codes)), return_errors(0);
    for (int *pair = codes; pair < codes + 2 * count; pair += 2) MPI_Remove_error_code(pair[1]), MPI_Remove_error_class(*pair);
    EXPECT(*last == MPI_ERR_LASTCODE);
    free(codes);
}

static void handles_and_memory(void) {
    struct { void *memory; MPI_Group group; int number; } *held = malloc(count * sizeof *held);
    for (int i = 0; i < count; i++) {
        MPI_Alloc_mem(16, MPI_INFO_NULL, &held[i].memory), MPI_Comm_group(WORLD, &held[i].group);
        held[i].number = MPI_Group_toint(held[i].group);
    }
    for (int i = 0; i < count; i++)
        EXPECT(MPI_Group_fromint(held[i].number) == held[i].group), MPI_Group_free(&held[i].group), MPI_Free_mem(held[i].memory);
    free(held);
}

// Messages that nobody receives yet fill the buffer but for one place, which the others then use in turn.
static void buffered_sends(void) {
    enum { LENGTH = 64 };
    int room = (count + 1) * LENGTH, message[LENGTH / sizeof(int)] = {0};
    void *buffer = malloc(room);
    MPI_Comm later;
    MPI_Comm_dup(WORLD, &later), MPI_Buffer_attach(buffer, room);
    for (message[0] = 0; message[0] < count; message[0]++) MPI_Bsend(message, LENGTH, MPI_BYTE, 0, 0, later);
    for (int i = 0; i < count; i++)
        MPI_Bsend(message, LENGTH, MPI_BYTE, 0, 0, WORLD), MPI_Recv(message, LENGTH, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) MPI_Recv(message, LENGTH, MPI_BYTE, 0, 0, later, MPI_STATUS_IGNORE), EXPECT(message[0] == i);
    MPI_Buffer_detach(&buffer, &room), MPI_Comm_free(&later), free(buffer);
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    if (argc > 1) count = atoi(argv[1]), is_timed = 1;
    run("any", any), run("all", all), run("attributes", attributes), run("info keys", info_keys);
    run("error codes", error_codes), run("handles, memory", handles_and_memory), run("buffered sends", buffered_sends);
    return end();
}
