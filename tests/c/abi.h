// Shared by the programs that test the C ABI call by call.
#include <string.h>

#include "check.h"

#define TEXT(x) #x
#define PLACE(line) __FILE__ ":" TEXT(line)
#define EXPECT(holds) CHECK(holds, PLACE(__LINE__) ": " #holds)
#define REFUSED(class, call) CHECK(class_of(call) == class, PLACE(__LINE__) ": no " #class " from " #call)

static inline int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

static inline void return_errors(int yes) {
    MPI_Comm_set_errhandler(WORLD, yes ? MPI_ERRORS_RETURN : MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, yes ? MPI_ERRORS_RETURN : MPI_ERRORS_ARE_FATAL);
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}
