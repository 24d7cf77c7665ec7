// ranks: 5
// An operation that is not commutative gets all elements of a call at once, in every reducing collective.
#include "check.h"

static int count, stride;

// Appends the digits of the first elements.
static void append(void *in, void *inout, int *n, MPI_Datatype *type) {
    CHECK(*n == count, "the operation got a part of the buffer");
    int *left = in, *right = inout, scale = 1;
    while (scale <= *right) scale *= 10;
    *right += *left * scale;
    right[(count - 1) * stride] = *right;
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    static int in[2 * 100000], out[2 * 100000];
    static const int digits[] = {1, 12, 123, 1234, 12345};
    MPI_Op op;
    MPI_Datatype spaced;
    MPI_Op_create(append, 0, &op);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    in[0] = rank + 1;
    for (stride = 1; stride <= 2; stride++) {
        for (count = 10; count <= 100000; count *= 100) {
            MPI_Datatype type = stride == 1 ? MPI_INT : spaced;
            int *last = &out[(count - 1) * stride];
            MPI_Allreduce(in, out, count, type, op, WORLD);
            CHECK(out[0] == 12345 && *last == 12345, "wrong allreduce");
            MPI_Scan(in, out, count, type, op, WORLD);
            CHECK(out[0] == digits[rank], "wrong scan");
            MPI_Reduce(in, out, count, type, op, 3, WORLD);
            CHECK(rank != 3 || *last == 12345, "wrong reduce");
            MPI_Exscan(in, out, count, type, op, WORLD);
            CHECK(rank == 0 || out[0] == digits[rank - 1], "wrong exclusive scan");
            MPI_Reduce_scatter_block(in, out, count / size, type, op, WORLD);
            CHECK(rank != 4 || out[(count / size - 1) * stride] == 12345, "wrong reduce-scatter");
        }
    }
    return end();
}
