// Preloaded into a job, it makes libibverbs fail as a busy or exhausted device does. Partita finds the library's calls
// with dlvsym, so that is what this file replaces.
//
//   FLAKY_SETUP=N      Each step of making a queue pair or an address handle fails N times before it succeeds.
//   FLAKY_MEMORY=N     Every Nth registration of memory that is open to atomics, which the backend's own is not, fails.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STATE_RTS = 3, ACCESS_REMOTE_ATOMIC = 8 };

static int (*modify_qp)(void *, int *, int);
static void *(*create_qp)(void *, void *), *(*create_ah)(void *, void *), *(*reg_mr)(void *, void *, size_t, int);

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static int fail(const char *call, int number) {
    dprintf(2, "injected: %s\n", call);
    return errno = number;
}

static int fails_for_now(const char *call, int *calls) {
    static const int NUMBERS[] = {ETIMEDOUT, EAGAIN, EINTR};
    int failures = setting("FLAKY_SETUP"), turn = (*calls)++ % (failures + 1);
    return turn < failures ? fail(call, NUMBERS[turn % 3]) : 0;
}

// The new state is the first of the attributes.
static int flaky_modify_qp(void *pair, int *state, int mask) {
    static int calls[STATE_RTS + 1];
    int number = *state <= STATE_RTS ? fails_for_now("ibv_modify_qp", &calls[*state]) : 0;
    return number ? number : modify_qp(pair, state, mask);
}

static void *flaky_create_qp(void *domain, void *attributes) {
    static int calls;
    // A pair is made again whenever its first step fails, so only the first few calls fail here.
    return calls < 12 && fails_for_now("ibv_create_qp", &calls) ? NULL : create_qp(domain, attributes);
}

static void *flaky_create_ah(void *domain, void *attributes) {
    static int calls;
    return fails_for_now("ibv_create_ah", &calls) ? NULL : create_ah(domain, attributes);
}

static void *flaky_reg_mr(void *domain, void *base, size_t len, int access) {
    static int calls;
    int every = setting("FLAKY_MEMORY"), rank = setting("PMI_RANK");
    if (every && access & ACCESS_REMOTE_ATOMIC && (rank + calls++) % every == 0) return fail("ibv_reg_mr", EFAULT), NULL;
    return reg_mr(domain, base, len, access);
}

void *dlvsym(void *library, const char *name, const char *version) {
    void *(*real)(void *, const char *, const char *) = dlsym(RTLD_NEXT, "dlvsym");
    void *found = real(library, name, version);
    if (!strcmp(name, "ibv_modify_qp")) return modify_qp = found, flaky_modify_qp;
    if (!strcmp(name, "ibv_create_qp")) return create_qp = found, flaky_create_qp;
    if (!strcmp(name, "ibv_create_ah")) return create_ah = found, flaky_create_ah;
    if (!strcmp(name, "ibv_reg_mr")) return reg_mr = found, flaky_reg_mr;
    return found;
}
