// A closure is a function of the program together with an adapter that knows how to call it.
//
// Every call that takes a function also takes a closure, in each of our ABIs. The library then calls the adapter, with the
// function as its first argument and the callback's own arguments after that. `abi/src/front.rs` keeps the closures.
#ifndef PARTITA_CLOSURE_H
#define PARTITA_CLOSURE_H

#include <stdint.h>

struct closure {
    void *adapter, *function;
};

// Gives the address of a lasting `struct closure`, with the highest bit set.
void *partita_closure(void *adapter, void *function);

static inline void *closure(void *adapter, void *function) { return function ? partita_closure(adapter, function) : 0; }

static inline const struct closure *opened(void *function) { return (void *)((uintptr_t)function << 1 >> 1); }

#define SPREAD(...) __VA_ARGS__

// Calls a function or a closure: CALL(int, function, (int, void *), 1, NULL).
#define CALL(result, callee, types, ...)                                                                          \
    ((intptr_t)(callee) < 0                                                                                       \
         ? ((result (*)(void *, SPREAD types))opened(callee)->adapter)(opened(callee)->function, __VA_ARGS__)     \
         : ((result (*) types)(callee))(__VA_ARGS__))

#endif
