// Room for the thread-local variables of the libraries that a program starts with.
//
// glibc normally sizes a thread's static storage after it has loaded them. Under an audit module it does so before, and
// they must fit into the small reserve that is meant for dlopen. A program with jemalloc, a thread sanitizer or large
// threadprivate arrays would not start. None of the program's code has run yet, so it is started again with a reserve
// that is large enough.

#define TUNABLES "GLIBC_TUNABLES="
#define RESERVE "glibc.rtld.optional_static_tls="
// glibc's default for that tunable.
enum { DEFAULT_RESERVE = 512 };

// The value of a variable, whose name is given with its `=`, or an empty string.
static const char *variable(char **variables, const char *name) {
    for (; *variables; variables++)
        if (after(*variables, name)) return after(*variables, name);
    return "";
}

static size_t reserve(char **variables) {
    const char *digit = after_last(variable(variables, TUNABLES), RESERVE);
    size_t bytes = digit ? 0 : DEFAULT_RESERVE;
    for (; digit && *digit >= '0' && *digit <= '9'; digit++) bytes = 10 * bytes + (*digit - '0');
    return bytes;
}

// Whether the command was `ld.so PROGRAM`. The kernel's auxiliary vector follows the `count` variables.
static bool is_run_by_loader(char **variables, size_t count) {
    for (const ElfW(auxv_t) *pair = (const void *)(variables + count + 1); pair->a_type != AT_NULL; pair++)
        if (pair->a_type == AT_BASE) return !pair->a_un.a_val;
    return true;
}

// Returns if there is room for `bytes` and some more, or if the process cannot be started again. The arguments and the
// variables are still as the kernel has passed them.
static void make_room(size_t bytes, char **arguments, char **variables) {
    if (bytes + DEFAULT_RESERVE / 2 <= reserve(variables)) return;
    size_t count = 0;
    while (variables[count]) count++;
    // The new process would lose the loader's arguments in the one case, and escape Valgrind in the other.
    if (is_run_by_loader(variables, count) || after_last(variable(variables, "LD_PRELOAD="), "vgpreload")) return;

    static char program[PATH_MAX], tunables[4096], number[24];
    char *digits = number + sizeof number - 1;
    for (size_t rest = bytes + 4 * DEFAULT_RESERVE; rest; rest /= 10) *--digits = '0' + rest % 10;
    // The last value of a tunable counts.
    const char *others = variable(variables, TUNABLES);
    if (!JOIN(tunables, TUNABLES, others, *others ? ":" : "", RESERVE, digits)) return;
    char **changed = map((count + 2) * sizeof *changed, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1), **next = changed;
    if (!changed || CALL(readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof program - 1) < 0) return;
    for (; *variables; variables++)
        if (!after(*variables, TUNABLES)) *next++ = *variables;
    *next = tunables;
    CALL(execve, program, arguments, changed);
}
