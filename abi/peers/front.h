// What a front end needs beyond the standard ABI. `abi/build/peer/mod.rs` says how these files fit together.
//
// The `MPI_` types and constants in this folder are the standard ABI's. The peer's are `Peer_Comm` and `PEER_MPI_ANY_TAG`.
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "closure.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define RARE __attribute__((cold, unused))

// Starts the definition of a call, under both of its names. A profiler may replace the weak one.
#define ENTRY(result, name, ...)                                            \
    result name(__VA_ARGS__) __attribute__((weak, alias("P" #name), cold)); \
    __attribute__((cold)) result P##name(__VA_ARGS__)
#define FAST_ENTRY(result, name, ...)                                 \
    result name(__VA_ARGS__) __attribute__((weak, alias("P" #name))); \
    __attribute__((flatten)) result P##name(__VA_ARGS__)

// Gives a call a second pair of names.
#define ALIAS(name, target) \
    __asm__(".weak " #name "\n.set " #name ", P" #target "\n.globl P" #name "\n.set P" #name ", P" #target);

// These are in `abi/src/front.rs`.
struct shape {
    int rank, peers, sources, destinations;
};
struct shape partita_shape(MPI_Comm comm);
int partita_raise(MPI_Comm comm, int class, const char *call, const char *message);
size_t partita_last_spawned(void);
const struct table *partita_table(int kind);

// The identifiers of `src/mpi/table.rs` have an index, a kind and a generation.
enum { INDEX_BITS = 26, GENERATION_SHIFT = 32 };

// The one handle that is neither an identifier nor predefined. It is in `src/mpi/objects/request.rs`.
#define COMPLETE_AT_ONCE ((MPI_Request)0x3c011e7)

static inline bool is_predefined(void *handle) { return (uintptr_t)handle < 4096; }
static inline bool is_identifier(void *handle) { return (uintptr_t)handle >= 1 << INDEX_BITS; }

// Each kind of handle, with its name in calls and its number in `src/mpi/handle.rs`. MPICH's files differ from its other kinds.
#define EACH_KIND_BUT_FILE(X)                                                                                      \
    X(Comm, Comm, 1) X(Datatype, Type, 2) X(Errhandler, Errhandler, 3) X(Group, Group, 5) X(Info, Info, 6)         \
    X(Message, Message, 7) X(Op, Op, 8) X(Request, Request, 9) X(Session, Session, 10) X(Win, Win, 11)
#define EACH_KIND(X) EACH_KIND_BUT_FILE(X) X(File, File, 4)

// MPI 3.0 removed these. The standard ABI leaves their values unused, so only a struct's constructor accepts them.
#define MPI_LB ((MPI_Datatype)0x2fe)
#define MPI_UB ((MPI_Datatype)0x2ff)

// The private fields of `src/mpi/status.rs`.
enum { BYTES_LOW, BYTES_HIGH, CANCELLED };

// The program's own `MPI_` and `PMPI_` names lead to this library, so the standard ABI's are looked up in its library alone.
__attribute__((constructor)) static void find_core(void) {
#define NAME(name) "P" #name "\0"
    static const char names[] = EACH_CALL(NAME);
    void *library = dlopen("libmpi_abi.so.1", RTLD_LAZY | RTLD_NOLOAD);
    char *field = (char *)&core;
    for (const char *name = names; *name; name += strlen(name) + 1, field += sizeof(void *)) {
        void *function = library ? dlsym(library, name) : NULL;
        if (!function) {
            fprintf(stderr, "partita: the libmpi_abi.so.1 in this process lacks %s; is it of another release?\n", name);
            _Exit(1);
        }
        memcpy(field, &function, sizeof function);
    }
}
