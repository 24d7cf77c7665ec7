// ranks: 2
// Datatypes that were built one field at a time work in every kind of call, on a thread with a small stack.
#include <pthread.h>

#include "abi.h"

static int depth = 12000;

// Field `i` lies in the 16 bytes from `16 * i`: an int if `i` is even, and otherwise a short, at an irregular place.
static MPI_Aint place(int i) { return 16L * i + 4 * (i % 3); }
static int bytes(int i) { return i % 2 ? 2 : 4; }
static MPI_Datatype kind(int i) { return i % 2 ? MPI_SHORT : MPI_INT; }

// The same type map through another constructor.
static MPI_Datatype wrapped(MPI_Datatype old, int choice) {
    MPI_Datatype new;
    int one = 1, zero = 0, none = MPI_DISTRIBUTE_NONE, usual = MPI_DISTRIBUTE_DFLT_DARG;
    switch (choice % 11) {
    case 0: MPI_Type_dup(old, &new); break;
    case 1: MPI_Type_contiguous(1, old, &new); break;
    case 2: MPI_Type_vector(1, 1, 1, old, &new); break;
    case 3: MPI_Type_create_hvector(1, 1, 8, old, &new); break;
    case 4: MPI_Type_indexed(1, &one, &zero, old, &new); break;
    case 5: MPI_Type_create_hindexed(1, &one, &(MPI_Aint){0}, old, &new); break;
    case 6: MPI_Type_create_indexed_block(1, 1, &zero, old, &new); break;
    case 7: MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){0}, old, &new); break;
    case 8: MPI_Type_create_resized(old, 0, 16, &new); break;
    case 9: MPI_Type_create_subarray(1, &one, &one, &zero, MPI_ORDER_C, old, &new); break;
    default: MPI_Type_create_darray(1, 0, 1, &one, &none, &usual, &one, MPI_ORDER_C, old, &new);
    }
    MPI_Type_free(&old);
    return new;
}

// Starts from field `first`, and adds the others at the back and the front in turn, while there are any.
static MPI_Datatype built(int first) {
    MPI_Datatype type, longer;
    MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){place(first)}, kind(first), &type);
    for (int low = first, high = first; high - low + 1 < depth; type = wrapped(longer, high - low)) {
        int is_front = high == depth - 1 || (low > 0 && (high - low) % 2), i = is_front ? --low : ++high;
        MPI_Aint places[2] = {0, 0};
        MPI_Datatype types[2] = {type, type};
        places[!is_front] = place(i), types[!is_front] = kind(i);
        MPI_Type_create_struct(2, (int[]){1, 1}, places, types, &longer), MPI_Type_free(&type);
    }
    MPI_Type_commit(&type);
    return type;
}

static void check(MPI_Datatype type) {
    long span = 16L * depth;
    int total = 0, position = 0, count;
    char *data = malloc(span), *fields = calloc(span, 1), *stream = malloc(span), *packed = malloc(span), *back = calloc(span, 1);
    for (long i = 0; i < span; i++) data[i] = 1 + i % 113;
    for (int i = 0; i < depth; total += bytes(i++))
        memcpy(fields + place(i), data + place(i), bytes(i)), memcpy(stream + total, data + place(i), bytes(i));

    MPI_Pack(data, 1, type, packed, span, &position, WORLD), EXPECT(position == total && !memcmp(packed, stream, total));
    MPI_Unpack(packed, total, &(int){0}, back, 1, type, WORLD), EXPECT(!memcmp(back, fields, span));

    MPI_Aint external = 0;
    MPI_Pack_external("external32", data, 1, type, packed, span, &external), EXPECT(external == total);
    MPI_Unpack_external("external32", packed, total, &(MPI_Aint){0}, memset(back, 0, span), 1, type);
    EXPECT(!memcmp(back, fields, span));

    MPI_Status status;
    MPI_Sendrecv(data, 1, type, 1 - rank, 0, memset(back, 0, span), 1, type, 1 - rank, 0, WORLD, &status);
    MPI_Get_elements(&status, type, &count), EXPECT(count == depth && !memcmp(back, fields, span));
    MPI_Status_set_elements(&status, type, depth / 2 + 1), MPI_Get_elements(&status, type, &count);
    EXPECT(count == depth / 2 + 1 && count_of(&status, MPI_BYTE) == depth / 4 * 6 + 4);

    MPI_Win win;
    MPI_Win_create(memset(back, 0, span), span, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win), MPI_Put(data, 1, type, 1 - rank, 0, 1, type, win), MPI_Win_fence(0, win), MPI_Win_free(&win);
    EXPECT(!memcmp(back, fields, span));

    // The part outlives the whole, and so is what frees the rest.
    MPI_Datatype part;
    MPI_Type_get_contents(type, 16, 4, 1, (int[16]){0}, (MPI_Aint[4]){0}, &part), MPI_Type_free(&type);
    MPI_Type_size(part, &count), EXPECT(count == total);
    MPI_Type_free(&part);
    free(data), free(fields), free(stream), free(packed), free(back);
}

static void *check_all(void *unused) {
    check(built(0)), check(built(depth - 1)), check(built(depth / 2));
    return unused;
}

// The argument is the depth, a multiple of 4.
int main(int argc, char **argv) {
    begin(MPI_THREAD_MULTIPLE);
    if (argc > 1) depth = atoi(argv[1]);
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 256 << 10);
    pthread_create(&thread, &small, check_all, NULL), pthread_join(thread, NULL);
    return end();
}
