// libpartita_audit.so: the module that `partita run` and `partita exec` name in LD_AUDIT. See rtld-audit(7).
//
// The dynamic loader tells it of each library that a process looks for or loads, at the start or in dlopen. It
//
// - answers a search for MPICH's, Open MPI's or the standard ABI's library with Partita's,
// - stops a process that loads an MPI library which cannot be replaced, or needs two ABIs,
// - and makes up for the thread-local storage that auditing takes from the program (storage.h).
//
// Preloading could not do that. It would have to know the ABI before a script or an interpreter has chosen one, would
// miss a library that is opened by its path, and would put MPI's symbols into every child of a rank. This module adds no
// symbol to the program, and takes no part in calls.
//
// It uses no C library, and is in C for that reason. The loader would give it a second copy, which breaks Valgrind, and
// may not fit a program with a loader of its own. The loader calls it under a lock, so its buffers are static.
#define _GNU_SOURCE
#include "system.h"

#include "object.h"
#include "storage.h"

#define MODULE "libpartita_audit.so"

enum abi { NONE, STANDARD, MPICH, OPEN_MPI };
static const char *const ABI_NAMES[] = {"", "the standard ABI", "MPICH", "Open MPI"};

// It holds this module, mpich/ and openmpi/, and ends in a slash. The standard ABI's library is there or one level up.
static char folder[PATH_MAX];
// The start of a message.
static char sender[64];
// The process is `ldd`, and runs nothing.
static bool is_listing;
// They are null once the program's own code may have run.
static char **start_arguments, **start_variables;
static size_t start_storage;
// The process's ABI, and the first file that needed it.
static enum abi chosen;
static char chooser[PATH_MAX];

// glibc gives constructors the arguments of `main`.
__attribute__((constructor)) static void start(int count, char **arguments, char **variables) {
    (void)count, start_arguments = arguments, start_variables = variables;
    is_listing = *variable(variables, "LD_TRACE_LOADED_OBJECTS=");
    const char *rank = variable(variables, "PMI_RANK=");
    if (!*rank) rank = variable(variables, "PMIX_RANK=");
    JOIN(sender, "partita: ", *rank ? "rank " : "", rank, *rank ? ": " : "", "error: ");

    const char *list = variable(variables, "LD_AUDIT="), *end = after_last(list, "/" MODULE);
    if (!end) return;
    const char *first = end -= sizeof MODULE - 1;
    while (first > list && first[-1] != ':') first--;
    if (end - first < PATH_MAX) join(folder, end - first + 1, (const char *const[]){first, NULL});
}

// Partita's library, after one of the next three functions has found one.
static char replacement[PATH_MAX];

static bool has(const char *below, const char *soname) {
    return JOIN(replacement, folder, below, soname) && !CALL(faccessat, AT_FDCWD, replacement, R_OK);
}

static enum abi replace_soname(const char *soname) {
    // Which ABI a name without a version means depends on the file that the search comes to.
    if (!after(soname, "libmpi") || !after_last(soname, ".so.")) return NONE;
    if (equal(soname, "libmpi_abi.so.1")) return has("", soname) || has("../", soname) ? STANDARD : NONE;
    return has("mpich/", soname) ? MPICH : has("openmpi/", soname) ? OPEN_MPI : NONE;
}

// `name` is a soname or a path.
static enum abi replace(const char *name) {
    const char *last = after_last(name, "/");
    enum abi abi = replace_soname(last ? last : name);
    if (abi || !last || !after(last, "libmpi")) return abi;
    struct object object;
    open_object(&object, name);
    abi = replace_soname(string(&object, entry(&object, DT_SONAME)));
    close_object(&object);
    return abi;
}

// The status is the loader's own for a library that it cannot load.
#define STOP(...) (JOIN(message, sender, __VA_ARGS__, "\n"), CALL(write, 2, message, length(message)), CALL(exit_group, 127))
static char message[3 * PATH_MAX];

static void choose(enum abi abi, const char *file) {
    if (!chosen) chosen = abi, JOIN(chooser, file);
    if (abi != chosen)
        STOP("this process needs two MPI libraries, whose handles differ: ", chooser, " is built for ", ABI_NAMES[chosen],
             ", and ", file, " for ", ABI_NAMES[abi], ". Use builds for one of them");
}

// Checks an object that is not Partita's.
static void check(const struct object *object, const char *file) {
    bool needs_ours = false;
    for (size_t index = 0; index < object->entry_count; index++) {
        const ElfW(Dyn) *need = &object->entries[index];
        enum abi abi = need->d_tag == DT_NEEDED ? replace(string(object, need->d_un.d_val)) : NONE;
        if (abi) needs_ours = true, choose(abi, file);
    }
    // Profilers define the MPI_ names, and a few define PMPI_Init. An adapter defines all, on top of one of our libraries.
    if (!needs_ours && defines(object, "PMPI_Comm_rank"))
        STOP(file, " is an MPI library that Partita cannot replace; it replaces those of MPICH's ABI, of Open MPI 3 to 5 "
                   "and of the standard ABI, under their usual names. Build the program with Partita's mpicc, or put "
                   "`env -u LD_AUDIT` before a command that is to keep its own library");
}

// The functions below are the same in all versions of the interface. The answer 0 switches the module off.
unsigned la_version(unsigned version) { return *folder ? version : 0; }

// Called with the name that was asked for, and then with each file that the search tries.
char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage) {
    static char answer[PATH_MAX];
    (void)cookie, (void)stage;
    return replace(name) && JOIN(answer, replacement) ? answer : (char *)name;
}

// Called when an object is mapped, before any of its code runs. The answer 0 asks for no news of its symbols.
unsigned la_objopen(struct link_map *loaded, Lmid_t namespace, uintptr_t *cookie) {
    (void)namespace, (void)cookie;
    const char *name = loaded->l_name;
    // The program has an empty name, and the kernel's own object has no file.
    if (is_listing || (*name && !after_last(name, "/"))) return 0;
    // An object that was replaced late in its search still bears the name of the file that was not loaded.
    enum abi own = replace(name);
    struct object object;
    open_object(&object, own ? replacement : *name ? name : "/proc/self/exe");
    if (!own) check(&object, *name ? name : start_arguments && *start_arguments ? *start_arguments : "the program");
    // The standard ABI's library lies under the others too.
    if (own > STANDARD) choose(own, name);
    close_object(&object);
    if (start_variables && *name) make_room(start_storage += object.storage, start_arguments, start_variables);
    return 0;
}

// The list of objects is first consistent before any constructor of the program runs.
void la_activity(uintptr_t *cookie, unsigned activity) {
    (void)cookie;
    if (activity == LA_ACT_CONSISTENT) start_arguments = start_variables = NULL;
}
