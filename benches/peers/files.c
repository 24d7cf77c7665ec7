// Reads and writes of one file, timed on any MPI library and any number of ranks. Prints "row<TAB>microseconds".
// Usage: files FOLDER [ROW_PREFIX...]. A write starts on an empty file, and a read finds the file in the page cache.
// Opening, setting the view, syncing and closing are not timed. Every row checks its data.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define WORD MPI_INT64_T
enum { SIDE = 128, WORDS = SIDE * SIDE * SIDE, TRIALS = 9 }; // each rank has 16 MiB

typedef enum { INTERLEAVED, SUBARRAY, WITH_HALO } Shape;
typedef struct {
    const char *name;
    Shape shape;
    int block; // the words of a rank that lie together, if the ranks are interleaved
    int is_collective;
} Row;

static const Row rows[] = {
    {"contiguous", INTERLEAVED, WORDS, 1},
    {"interleaved_64", INTERLEAVED, 8, 1},
    {"interleaved_4k", INTERLEAVED, 512, 1},
    {"interleaved_256k", INTERLEAVED, 32768, 1},
    {"subarray", SUBARRAY, 0, 1},
    {"subarray_halo", WITH_HALO, 0, 1},
    {"independent_contiguous", INTERLEAVED, WORDS, 0},
    {"independent_interleaved_256", INTERLEAVED, 32, 0},
};

static int rank, size, grid[3], corner[3];

static void require(int holds, const char *name) {
    if (!holds) fprintf(stderr, "rank %d: %s has wrong data\n", rank, name), MPI_Abort(WORLD, 1);
}

// Where word `i` of this rank lies in the file. Each word holds that index.
static int64_t in_file(const Row *row, int64_t i) {
    if (row->shape == INTERLEAVED) return (i / row->block * size + rank) * row->block + i % row->block;
    int64_t z = corner[0] + i / SIDE / SIDE, y = corner[1] + i / SIDE % SIDE, x = corner[2] + i % SIDE;
    return (z * grid[1] * SIDE + y) * grid[2] * SIDE + x;
}

static int64_t in_memory(const Row *row, int64_t i) {
    if (row->shape != WITH_HALO) return i;
    return ((i / SIDE / SIDE + 1) * (SIDE + 2) + i / SIDE % SIDE + 1) * (SIDE + 2) + i % SIDE + 1;
}

static MPI_Datatype cube(const int sizes[3], const int starts[3]) {
    MPI_Datatype type;
    MPI_Type_create_subarray(3, sizes, (int[]){SIDE, SIDE, SIDE}, starts, MPI_ORDER_C, WORD, &type);
    return type;
}

static void check_file(const char *path, const char *name) {
    FILE *file = fopen(path, "rb");
    int64_t words[4096], next = 0;
    for (size_t count; file && (count = fread(words, 8, 4096, file));)
        for (size_t i = 0; i < count; i++) require(words[i] == next++, name);
    require(next == (int64_t)size * WORDS, name);
    fclose(file);
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

// The median time of the slowest rank.
static double measure(const Row *row, int is_write, MPI_File file, int64_t *data, int count, MPI_Datatype type) {
    double times[TRIALS];
    for (int trial = 0; trial < TRIALS; trial++) {
        if (is_write) MPI_File_set_size(file, 0);
        MPI_Barrier(WORLD);
        double start = MPI_Wtime();
        if (is_write) (row->is_collective ? MPI_File_write_at_all : MPI_File_write_at)(file, 0, data, count, type, MPI_STATUS_IGNORE);
        else (row->is_collective ? MPI_File_read_at_all : MPI_File_read_at)(file, 0, data, count, type, MPI_STATUS_IGNORE);
        times[trial] = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &times[trial], 1, MPI_DOUBLE, MPI_MAX, WORLD);
    }
    qsort(times, TRIALS, sizeof *times, ascending);
    return times[TRIALS / 2];
}

static void run(const Row *row, const char *path) {
    MPI_Datatype filetype, type;
    MPI_Offset displacement = row->shape == INTERLEAVED ? 8 * in_file(row, 0) : 0;
    if (row->shape == INTERLEAVED) MPI_Type_vector(WORDS / row->block, row->block, row->block * size, WORD, &filetype);
    else filetype = cube((int[]){grid[0] * SIDE, grid[1] * SIDE, grid[2] * SIDE}, corner);
    if (row->shape == WITH_HALO) type = cube((int[]){SIDE + 2, SIDE + 2, SIDE + 2}, (int[]){1, 1, 1});
    else MPI_Type_dup(WORD, &type);
    MPI_Type_commit(&filetype), MPI_Type_commit(&type);

    size_t room = (SIDE + 2) * (SIDE + 2) * (SIDE + 2);
    int64_t *data = calloc(room, 8);
    for (int64_t i = 0; i < WORDS; i++) data[in_memory(row, i)] = in_file(row, i);
    for (int is_write = 1; is_write >= 0; is_write--) {
        MPI_File file;
        MPI_File_open(WORLD, path, is_write ? MPI_MODE_CREATE | MPI_MODE_RDWR : MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
        MPI_File_set_view(file, displacement, WORD, filetype, "native", MPI_INFO_NULL);
        if (!is_write) memset(data, -1, room * 8);
        double seconds = measure(row, is_write, file, data, row->shape == WITH_HALO ? 1 : WORDS, type);
        MPI_File_close(&file);
        MPI_Barrier(WORLD);
        if (is_write && rank == 0) check_file(path, row->name);
        for (int64_t i = 0; i < WORDS; i++) require(data[in_memory(row, i)] == in_file(row, i), row->name);
        MPI_Barrier(WORLD);
        if (rank == 0) printf("%s_%s\t%.1f\n", row->name, is_write ? "write" : "read", seconds * 1e6), fflush(stdout);
    }
    if (rank == 0) MPI_File_delete(path, MPI_INFO_NULL);
    MPI_Barrier(WORLD);
    MPI_Type_free(&filetype), MPI_Type_free(&type), free(data);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    if (argc < 2) fprintf(stderr, "usage: files FOLDER [ROW_PREFIX...]\n"), MPI_Abort(WORLD, 2);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    char path[4096];
    snprintf(path, sizeof path, "%s/files.data", argv[1]);

    // The fastest index is split first, so that even two ranks are interleaved.
    int sides[3] = {0};
    MPI_Dims_create(size, 3, sides);
    for (int axis = 2, rest = rank; axis >= 0; rest /= grid[axis--])
        grid[axis] = sides[2 - axis], corner[axis] = rest % grid[axis] * SIDE;

    for (const Row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        int is_chosen = argc == 2;
        for (int i = 2; i < argc; i++) is_chosen |= !strncmp(row->name, argv[i], strlen(argv[i]));
        if (is_chosen) run(row, path);
    }
    return MPI_Finalize();
}
