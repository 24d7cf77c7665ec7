// What the file of a program or a library says about it. Every address from the file is checked against its size.
#include <link.h>

struct object {
    const char *bytes;
    size_t size;
    const ElfW(Phdr) *segments;
    size_t segment_count;
    const ElfW(Dyn) *entries;
    size_t entry_count;
    // The most bytes that its thread-local variables take in each thread.
    size_t storage;
};

// The `size` bytes at `offset` in the file, or null.
static const void *at_offset(const struct object *object, size_t offset, size_t size) {
    return offset <= object->size && size <= object->size - offset ? object->bytes + offset : NULL;
}

// The `size` bytes that are loaded at `address`, or null.
static const void *at_address(const struct object *object, size_t address, size_t size) {
    for (const ElfW(Phdr) *segment = object->segments; segment < object->segments + object->segment_count; segment++)
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return at_offset(object, address - segment->p_vaddr + segment->p_offset, size);
    return NULL;
}

// A file that cannot be read gives an object without names or symbols.
static void open_object(struct object *object, const char *file) {
    object->bytes = NULL, object->segments = NULL;
    object->size = object->segment_count = object->entry_count = object->storage = 0;
    long fd = CALL(openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return;
    long size = CALL(lseek, fd, 0, SEEK_END);
    if (size > 0 && (object->bytes = map(size, PROT_READ, 0, fd))) object->size = size;
    CALL(close, fd);

    const ElfW(Ehdr) *header = at_offset(object, 0, sizeof *header);
    if (!header || !after(object->bytes, ELFMAG) || header->e_phentsize != sizeof *object->segments) return;
    object->segments = at_offset(object, header->e_phoff, header->e_phnum * sizeof *object->segments);
    object->segment_count = object->segments ? header->e_phnum : 0;
    for (const ElfW(Phdr) *segment = object->segments; segment < object->segments + object->segment_count; segment++) {
        if (segment->p_type == PT_TLS) object->storage = segment->p_memsz + segment->p_align;
        if (segment->p_type == PT_DYNAMIC && (object->entries = at_offset(object, segment->p_offset, segment->p_filesz)))
            object->entry_count = segment->p_filesz / sizeof *object->entries;
    }
    for (size_t index = 0; index < object->entry_count; index++)
        if (object->entries[index].d_tag == DT_NULL) object->entry_count = index;
}

static void close_object(const struct object *object) {
    if (object->bytes) CALL(munmap, object->bytes, object->size);
}

// The value of the first dynamic entry with this tag, or 0.
static size_t entry(const struct object *object, long tag) {
    for (size_t index = 0; index < object->entry_count; index++)
        if (object->entries[index].d_tag == tag) return object->entries[index].d_un.d_val;
    return 0;
}

// A dynamic string. It is empty if there is none at `offset`.
static const char *string(const struct object *object, size_t offset) {
    size_t size = entry(object, DT_STRSZ);
    const char *table = at_address(object, entry(object, DT_STRTAB), size);
    return table && offset < size && !table[size - 1] ? table + offset : "";
}

static bool is_definition(const struct object *object, size_t index, const char *name) {
    const ElfW(Sym) *symbol = at_address(object, entry(object, DT_SYMTAB) + index * sizeof *symbol, sizeof *symbol);
    return symbol && symbol->st_shndx != SHN_UNDEF && equal(string(object, symbol->st_name), name);
}

// Whether the object exports `name`.
static bool defines(const struct object *object, const char *name) {
    size_t table = entry(object, DT_GNU_HASH);
    if (!table) {
        // The older table has the number of symbols in its second word.
        const uint32_t *head = entry(object, DT_HASH) ? at_address(object, entry(object, DT_HASH), 8) : NULL;
        for (size_t index = 0; head && index < head[1]; index++)
            if (is_definition(object, index, name)) return true;
        return false;
    }
    // The head has the number of buckets, the first symbol of the chains, and the length of a filter.
    const uint32_t *head = at_address(object, table, 16);
    if (!head || !head[0]) return false;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    size_t buckets = table + 16 + head[2] * sizeof(ElfW(Addr)), chains = buckets + 4 * (size_t)head[0];
    const uint32_t *bucket = at_address(object, buckets + 4 * (size_t)(hash % head[0]), 4);
    if (!bucket || !*bucket || *bucket < head[1]) return false;
    for (size_t index = *bucket;; index++) {
        if (is_definition(object, index, name)) return true;
        const uint32_t *link = at_address(object, chains + 4 * (index - head[1]), 4);
        if (!link || *link & 1) return false;
    }
}
