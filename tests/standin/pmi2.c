// A stand-in for Cray's libpmi2. The ranks share the folder $PALS_SPOOL_DIR, with a file for each key.
// It aborts on what the real one is known to dislike: `;` or `=` in a value, a missing key, and two threads at once.
#include <assert.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size, fences;
static atomic_int callers;

static FILE *entry(const char *key, const char *mode) {
    char path[4096];
    assert(strlen(key) < 64);
    snprintf(path, sizeof path, "%s/%s", getenv("PALS_SPOOL_DIR"), key);
    return fopen(path, mode);
}

static void enter(void) { assert(callers++ == 0); }
static int leave(void) { return --callers; }

int PMI_CRAY_Get_app_size(int *count) { return *count = size, 0; }

int PMI2_Init(int *spawned, int *count, int *own, int *program) {
    *own = rank = atoi(getenv("PALS_RANKID"));
    *count = size = atoi(getenv("PMI_SIZE"));
    return *spawned = *program = 0;
}

int PMI2_Info_GetJobAttr(const char *name, char *value, int room, int *found) {
    *found = !strcmp(name, "PMI_process_mapping") && getenv("MAPPING");
    if (*found) snprintf(value, room, "%s", getenv("MAPPING"));
    return 0;
}

int PMI2_KVS_Put(const char *key, const char *value) {
    enter();
    assert(strlen(value) < 1024 && !strpbrk(value, ";="));
    FILE *file = entry(key, "wx");
    assert(file);
    fputs(value, file), fclose(file);
    return leave();
}

int PMI2_KVS_Get(const char *job, int source, const char *key, char *value, int room, int *length) {
    enter();
    FILE *file = entry(key, "r");
    assert(!job && source == -1 && file && fgets(value, room, file));
    *length = strlen(value), fclose(file);
    return leave();
}

int PMI2_KVS_Fence(void) {
    char name[64];
    FILE *file;
    enter();
    sprintf(name, "fence-%d-%d", ++fences, rank), fclose(entry(name, "w"));
    for (int other = 0; other < size; other++) {
        sprintf(name, "fence-%d-%d", fences, other);
        while (!(file = entry(name, "r"))) usleep(1000);
        fclose(file);
    }
    return leave();
}

int PMI2_Finalize(void) { return 0; }

int PMI2_Abort(int status, const char *reason) {
    fprintf(stderr, "PMI2_Abort: %s\n", reason);
    _exit(status);
}
