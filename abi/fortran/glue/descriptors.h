/* The descriptors in which mpi_f08 passes a buffer. There are two layouts, and a descriptor shows which it has. */

enum { MAX_RANK = 15 };

/* Fortran 2018's C descriptor: flang's for every call, and gfortran's for a BIND(C) one. The two differ only in the
 * order and the values of `codes`, of which the last three bytes are never all zero. */
typedef struct {
    char *base;
    size_t element;
    int version;
    unsigned char rank, codes[3];
    struct { ptrdiff_t lower, extent, step; } dimensions[];
} CDescriptor;

/* gfortran's own, since version 8. A stride counts units of `span` bytes. */
typedef struct {
    char *base;
    ptrdiff_t offset;
    size_t element;
    int version;
    signed char rank, type;
    short attribute;
    ptrdiff_t span;
    struct { ptrdiff_t stride, lower, upper; } dimensions[MAX_RANK];
} GnuDescriptor;

/* In gfortran's own layout these bytes are the top of an element's length, and no element has a terabyte. */
static bool is_c_descriptor(const void *descriptor) {
    const unsigned char *codes = ((const CDescriptor *)descriptor)->codes;
    return codes[0] | codes[1] | codes[2];
}

static inline void *base_of(const void *descriptor) { return *(char *const *)descriptor; }

static size_t element_of(const void *descriptor) {
    return is_c_descriptor(descriptor) ? ((CDescriptor *)descriptor)->element : ((GnuDescriptor *)descriptor)->element;
}

/* Runs of `run` bytes in nested loops, the innermost first. A contiguous array has no loop. */
typedef struct {
    char *base;
    size_t run, bytes;
    int depth;
    struct { ptrdiff_t count, step; } loops[MAX_RANK];
} Shape;

static void read_shape(Shape *shape, const void *descriptor) {
    const CDescriptor *c = is_c_descriptor(descriptor) ? descriptor : NULL;
    const GnuDescriptor *gnu = descriptor;
    shape->base = base_of(descriptor);
    shape->run = shape->bytes = element_of(descriptor);
    int depth = 0, rank = c ? c->rank : gnu->rank;
    for (int i = 0; i < rank; i++) {
        ptrdiff_t count = c ? c->dimensions[i].extent : gnu->dimensions[i].upper - gnu->dimensions[i].lower + 1;
        ptrdiff_t step = c ? c->dimensions[i].step : gnu->dimensions[i].stride * gnu->span;
        /* The array is empty or of assumed size. */
        if (count <= 0 || shape->run == 0) {
            depth = 0;
            break;
        }
        shape->bytes *= count;
        if (count == 1) continue;
        if (depth == 0 && step == (ptrdiff_t)shape->run) {
            shape->run *= count;
        } else if (depth > 0 && step == shape->loops[depth - 1].count * shape->loops[depth - 1].step) {
            shape->loops[depth - 1].count *= count;
        } else {
            shape->loops[depth].count = count;
            shape->loops[depth++].step = step;
        }
    }
    shape->depth = depth;
}

/* gfortran passes a copy of a section such as `points%x`, except to a BIND(C) procedure. So mpi_f08 calls one, which
 * passes this on to the procedure with the standard's name, where a profiler expects gfortran's own descriptor. */
SHARED GnuDescriptor *as_gnu(GnuDescriptor *gnu, const CDescriptor *c) {
    enum { DERIVED_TYPE = 5 };
    ptrdiff_t span = c->element ? c->element : 1;
    for (int i = 0; i < c->rank; i++)
        if (c->dimensions[i].step % span) span = 1;
    gnu->base = c->base, gnu->element = c->element, gnu->rank = c->rank, gnu->type = DERIVED_TYPE, gnu->span = span;
    gnu->offset = gnu->version = gnu->attribute = 0;
    for (int i = 0; i < c->rank; i++) {
        gnu->dimensions[i].stride = c->dimensions[i].step / span;
        gnu->dimensions[i].lower = 0;
        gnu->dimensions[i].upper = c->dimensions[i].extent - 1;
    }
    return gnu;
}
