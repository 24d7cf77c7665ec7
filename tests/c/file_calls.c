// ranks: 3
// File pointers, split collectives, hints and data representations.
#include "abi.h"
#include <unistd.h>

static MPI_Status status;

static MPI_File fresh(MPI_Info info) {
    MPI_File file;
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info, &file);
    return file;
}

static int elements(MPI_Datatype type) {
    int count;
    MPI_Get_elements(&status, type, &count);
    return count;
}

static MPI_Offset position(MPI_File file) {
    MPI_Offset offset;
    MPI_File_get_position(file, &offset);
    return offset;
}

static void expect_bytes(MPI_File file, const char *expected, int length) {
    char bytes[64];
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_read_at_all(file, 0, bytes, sizeof bytes, MPI_BYTE, &status);
    EXPECT(elements(MPI_BYTE) == length && !memcmp(bytes, expected, length));
}

static void individual_pointers(void) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_nodes", "2"), MPI_Info_set(info, "collective_buffering", "true");
    MPI_File file = fresh(info);
    MPI_Info_free(&info);
    MPI_Datatype spaced, etype, filetype;
    MPI_Type_create_resized(MPI_INT, 0, 4 * size, &spaced), MPI_Type_commit(&spaced);
    MPI_Offset far = 5ll << 30, offset;
    MPI_File_set_view(file, far + 4 * rank, MPI_INT, spaced, "native", MPI_INFO_NULL);
    MPI_Type_free(&spaced);

    char text[MPI_MAX_DATAREP_STRING];
    int found, length = sizeof text, out[4] = {rank, 10, 20, 30}, in[6] = {0};
    MPI_File_get_info(file, &info), MPI_Info_get_string(info, "cb_nodes", &length, text, &found), MPI_Info_free(&info);
    EXPECT(found && !strcmp(text, "2"));
    MPI_File_get_view(file, &offset, &etype, &filetype, text);
    EXPECT(offset == far + 4 * rank && etype == MPI_INT && !strcmp(text, "native"));
    MPI_Type_free(&filetype);

    MPI_Request request;
    MPI_File_iwrite_all(file, out, 2, MPI_INT, &request);
    EXPECT(position(file) == 2);
    MPI_File_write_all_begin(file, out + 2, 2, MPI_INT);
    MPI_File_write_all_end(file, out + 2, &status), MPI_Wait(&request, &status);
    EXPECT(elements(MPI_INT) == 2);
    MPI_File_get_byte_offset(file, 3, &offset);
    EXPECT(offset == far + 4 * (3 * size + rank));
    MPI_File_seek(file, -3, MPI_SEEK_END);
    EXPECT(position(file) == 1);
    MPI_File_seek(file, -1, MPI_SEEK_CUR);
    MPI_File_read_all(file, in, 6, MPI_INT, &status);
    EXPECT(elements(MPI_INT) == 4 && position(file) == 4 && !memcmp(in, out, sizeof out) && in[4] == 0);
    MPI_File_close(&file);
    EXPECT(file == MPI_FILE_NULL && access("data", F_OK) != 0);
}

static void shared_pointer(void) {
    enum { EACH = 20 };
    MPI_File file = fresh(MPI_INFO_NULL), appending;
    MPI_File_write_ordered(file, "abc" + rank, 1 + (rank == 0), MPI_CHAR, &status);
    MPI_File_open(WORLD, "data", MPI_MODE_WRONLY | MPI_MODE_APPEND, MPI_INFO_NULL, &appending);
    EXPECT(position(appending) == 4);
    MPI_File_write_ordered_begin(appending, "xyz" + rank, 1, MPI_CHAR);
    MPI_File_write_ordered_end(appending, "xyz" + rank, &status);
    MPI_File_close(&appending);
    expect_bytes(file, "abbcxyz", 7);

    // Each number is written once and read once, whichever rank gets there first.
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    int seen[3 * EACH] = {0};
    for (int value = rank * EACH; value < (rank + 1) * EACH; value++) MPI_File_write_shared(file, &value, 1, MPI_INT, &status);
    MPI_File_sync(file);
    MPI_Offset offset;
    MPI_File_get_position_shared(file, &offset);
    EXPECT(offset == size * EACH);
    MPI_File_seek_shared(file, -size * EACH, MPI_SEEK_END);
    for (int value;;) {
        MPI_Request request;
        MPI_File_iread_shared(file, &value, 1, MPI_INT, &request), MPI_Wait(&request, &status);
        if (elements(MPI_INT) == 0) break;
        seen[value]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, seen, size * EACH, MPI_INT, MPI_SUM, WORLD);
    for (int value = 0; value < size * EACH; value++) EXPECT(seen[value] == 1);
    MPI_File_close(&file);
}

// A long has 4 bytes in external32, and a stride that counts longs shrinks with it.
static void external32(void) {
    MPI_File file = fresh(MPI_INFO_NULL);
    MPI_Datatype column, triple;
    MPI_Type_create_subarray(2, (int[]){2, size}, (int[]){2, 1}, (int[]){0, rank}, MPI_ORDER_C, MPI_LONG, &column);
    MPI_Type_contiguous(3, MPI_LONG, &triple), MPI_Type_commit(&column), MPI_Type_commit(&triple);
    MPI_File_set_view(file, 0, MPI_LONG, column, "external32", MPI_INFO_NULL);
    MPI_Aint extent;
    MPI_File_get_type_extent(file, column, &extent);
    EXPECT(extent == 2 * size * 4);
    long out[2] = {rank + 1, -2}, in[3] = {0, 0, 99};
    MPI_File_write_all(file, out, 2, MPI_LONG, &status);
    EXPECT(elements(MPI_LONG) == 2);
    MPI_Request request;
    MPI_File_iread_at_all(file, 0, in, 1, triple, &request), MPI_Wait(&request, &status);
    EXPECT(elements(triple) == 2 && in[0] == rank + 1 && in[1] == -2 && in[2] == 99);
    expect_bytes(file, "\0\0\0\1\0\0\0\2\0\0\0\3\377\377\377\376\377\377\377\376\377\377\377\376", 24);
    MPI_Type_free(&column), MPI_Type_free(&triple), MPI_File_close(&file);
}

// These two nest the constructors that count in bytes, and those that count in elements.
static MPI_Datatype nest(MPI_Datatype type) {
    int lengths[2] = {2, 1}, places[2] = {1, 4};
    MPI_Count long_lengths[2] = {2, 1}, long_places[2] = {1, 4};
    MPI_Type_create_resized(type, 0, 12, &type);
    MPI_Type_create_hvector_c(2, 3, 100, type, &type);
    MPI_Type_create_hindexed(2, lengths, (MPI_Aint[]){0, 1000}, type, &type);
    MPI_Type_create_hindexed_block_c(2, 2, (MPI_Count[]){0, 5000}, type, &type);
    MPI_Type_create_struct(2, lengths, (MPI_Aint[]){0, 50000}, (MPI_Datatype[]){type, type}, &type);
    MPI_Type_indexed_c(2, long_lengths, long_places, type, &type);
    MPI_Type_create_indexed_block(2, 2, places, type, &type);
    MPI_Type_dup(type, &type);
    return type;
}

static MPI_Datatype deal(MPI_Datatype type) {
    int how[2] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK}, blocks[2] = {2, MPI_DISTRIBUTE_DFLT_DARG};
    MPI_Type_create_darray_c(6, 3, 2, (MPI_Count[]){9, 4}, how, blocks, (int[]){3, 2}, MPI_ORDER_FORTRAN, type, &type);
    MPI_Type_vector(2, 1, 3, type, &type);
    MPI_Type_indexed(2, (int[]){2, 1}, (int[]){1, 4}, type, &type);
    return type;
}

// In external32, a type of longs lies as the same type of ints does in memory.
static void every_constructor_is_rescaled(void) {
    MPI_File file = fresh(MPI_INFO_NULL);
    MPI_Datatype (*makers[])(MPI_Datatype) = {nest, deal};
    for (int i = 0; i < 2; i++) {
        MPI_Datatype longs = makers[i](MPI_LONG), ints = makers[i](MPI_INT);
        MPI_Offset offsets[2][50];
        MPI_Type_commit(&longs), MPI_Type_commit(&ints);
        for (int side = 0; side < 2; side++) {
            MPI_File_set_view(file, 0, side ? MPI_LONG : MPI_INT, side ? longs : ints, side ? "external32" : "native", MPI_INFO_NULL);
            for (int k = 0; k < 50; k++) MPI_File_get_byte_offset(file, k * k, &offsets[side][k]);
        }
        EXPECT(!memcmp(offsets[0], offsets[1], sizeof offsets[0]));
    }
    MPI_File_close(&file);
}

// Only a file for reading may have such a view. The other ranks still go through an aggregator.
static void overlapping_view(void) {
    MPI_File file = fresh(MPI_INFO_NULL), reading;
    MPI_File_write_at_all(file, 0, "abcdefgh", rank ? 0 : 8, MPI_CHAR, &status);
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "collective_buffering", "true");
    MPI_File_open(WORLD, "ufs:data", MPI_MODE_RDONLY, info, &reading), MPI_Info_free(&info);
    MPI_Datatype sliding;
    MPI_Type_contiguous(3, MPI_CHAR, &sliding), MPI_Type_create_resized(sliding, 0, 2, &sliding), MPI_Type_commit(&sliding);
    MPI_File_set_view(reading, 0, MPI_CHAR, rank ? MPI_CHAR : sliding, "native", MPI_INFO_NULL);
    char text[20] = {0};
    MPI_File_read_all(reading, text, 19, MPI_CHAR, &status);
    EXPECT(!strcmp(text, rank ? "abcdefgh" : "abccdeefggh") && elements(MPI_CHAR) == (int)strlen(text));
    MPI_File_close(&reading), MPI_File_close(&file);
}

// A representation in which an int is one digit.
static int digit_extent(MPI_Datatype type, MPI_Aint *extent, void *state) { return *extent = 1, MPI_SUCCESS; }
static int to_digits(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++) ((char *)file)[i] = *(char *)state + ((int *)memory)[first + i];
    return MPI_SUCCESS;
}
static int from_digits(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++) ((int *)memory)[first + i] = ((char *)file)[i] - *(char *)state;
    return MPI_SUCCESS;
}

static void registered(void) {
    enum { MANY = 300000 };
    static int out[MANY], in[MANY];
    MPI_Register_datarep("digits", from_digits, to_digits, digit_extent, "0");
    MPI_File file = fresh(MPI_INFO_NULL);
    MPI_Datatype pair;
    MPI_Type_vector(2, 1, size, MPI_INT, &pair), MPI_Type_commit(&pair);
    MPI_File_set_view(file, rank, MPI_INT, pair, "digits", MPI_INFO_NULL);
    MPI_File_write_all(file, (int[]){rank, rank + 7}, 2, MPI_INT, &status);
    expect_bytes(file, "012789", 6);

    MPI_File_set_view(file, rank * MANY, MPI_INT, MPI_INT, "digits", MPI_INFO_NULL);
    for (int i = 0; i < MANY; i++) out[i] = (i + rank) % 7;
    MPI_File_write_at(file, 0, out, MANY, MPI_INT, &status);
    MPI_File_read_all_begin(file, in, MANY, MPI_INT), MPI_File_read_all_end(file, in, &status);
    EXPECT(elements(MPI_INT) == MANY && !memcmp(in, out, sizeof in));
    MPI_Type_free(&pair), MPI_File_close(&file);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    EXPECT(chdir(getenv("FOLDER")) == 0);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    individual_pointers(), shared_pointer(), overlapping_view();
    external32(), every_constructor_is_rescaled(), registered();
    return end();
}
