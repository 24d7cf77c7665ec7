// Strings and system calls for a module that has no C library.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// Returns minus the error number on failure.
static long system_call(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = e, x5 __asm__("x5") = f, x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8) : "memory");
    return x0;
#else
    // Here the module does load a second C library.
    long result = syscall(number, a, b, c, d, e, f);
    return result == -1 ? -errno : result;
#endif
}

#define CALL_WITH(name, a, b, c, d, e, f, ...) \
    system_call(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define CALL(...) CALL_WITH(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

// The memory, or null.
static void *map(size_t size, int access, int flags, int fd) {
    long address = CALL(mmap, 0, size, access, MAP_PRIVATE | flags, fd);
    return address < 0 && address > -4096 ? NULL : (void *)address;
}

static size_t length(const char *text) {
    size_t count = 0;
    while (text[count]) count++;
    return count;
}

// What follows `start` in `text`, or null if the text starts otherwise.
static const char *after(const char *text, const char *start) {
    while (*start)
        if (*text++ != *start++) return NULL;
    return text;
}

static bool equal(const char *a, const char *b) {
    const char *rest = after(a, b);
    return rest && !*rest;
}

// What follows the last `part` in `text`, or null.
static const char *after_last(const char *text, const char *part) {
    const char *last = NULL;
    for (; *text; text++)
        if (after(text, part)) last = after(text, part);
    return last;
}

// Joins the strings up to a null pointer. Returns whether they fit; if not, they are cut.
static bool join(char *buffer, size_t room, const char *const *parts) {
    for (; *parts; parts++)
        for (const char *letter = *parts; *letter; *buffer++ = *letter++)
            if (!--room) return *buffer = 0, false;
    return *buffer = 0, true;
}

#define JOIN(array, ...) join(array, sizeof array, (const char *const[]){__VA_ARGS__, NULL})
