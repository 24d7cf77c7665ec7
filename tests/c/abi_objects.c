// ranks: 1
// The local objects: info, attributes, names, error handlers, datatypes, operations, and handles as integers.
#include "abi.h"

static int flag, length;
static char text[MPI_MAX_ERROR_STRING];

static void info_keeps_keys_in_order(void) {
    MPI_Info info, copy;
    MPI_Info_create(&info);
    MPI_Info_set(info, "b", "old"), MPI_Info_set(info, "a", "first"), MPI_Info_set(info, "b", "second");
    MPI_Info_dup(info, &copy), MPI_Info_free(&info);
    MPI_Info_get_nthkey(copy, 1, text);
    EXPECT(info == MPI_INFO_NULL && !strcmp(text, "a"));
    length = 4, MPI_Info_get_string(copy, "b", &length, text, &flag);
    EXPECT(flag && length == 7 && !strcmp(text, "sec"));
    REFUSED(MPI_ERR_INFO_NOKEY, MPI_Info_delete(copy, "c"));
    REFUSED(MPI_ERR_INFO_KEY, MPI_Info_set(copy, "", "x"));
    MPI_Info_free(&copy);
}

static int deleted[4], deletions;
static int copy_next(MPI_Comm comm, int key, void *extra, void *in, void *out, int *keep) {
    *(char **)out = (char *)in + 1, *keep = 1;
    return MPI_SUCCESS;
}
static int note_deletion(MPI_Comm comm, int key, void *value, void *extra) {
    deleted[deletions++] = (int)(MPI_Aint)value;
    return MPI_SUCCESS;
}

static void attributes_are_copied_and_deleted_newest_first(void) {
    int counted, plain, *limit;
    void *value;
    MPI_Comm first, second;
    MPI_Comm_create_keyval(copy_next, note_deletion, &counted, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &plain, NULL);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, counted, (void *)10), MPI_Comm_set_attr(first, plain, (void *)20);
    MPI_Comm_dup(first, &second);
    MPI_Comm_get_attr(second, plain, &value, &flag), EXPECT(!flag);
    REFUSED(MPI_ERR_KEYVAL, MPI_Type_set_attr(MPI_INT, plain, NULL));
    MPI_Comm_free_keyval(&counted), MPI_Comm_free_keyval(&plain);
    MPI_Comm_free(&first), MPI_Comm_free(&second);
    EXPECT(deletions == 3 && deleted[0] == 20 && deleted[1] == 10 && deleted[2] == 11);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &limit, &flag), EXPECT(flag && *limit >= 32767);
}

static void predefined_and_null_handles_have_names(void) {
    MPI_Comm_get_name(WORLD, text, &length), EXPECT(!strcmp(text, "MPI_COMM_WORLD") && length == 14);
    MPI_Comm_get_name(MPI_COMM_NULL, text, &length), EXPECT(!strcmp(text, "MPI_COMM_NULL"));
    MPI_Win_get_name(MPI_WIN_NULL, text, &length), EXPECT(!strcmp(text, "MPI_WIN_NULL"));
    MPI_Type_get_name(MPI_DATATYPE_NULL, text, &length), EXPECT(!strcmp(text, "MPI_DATATYPE_NULL"));
    // Of two synonyms, the one that the standard lists first.
    MPI_Type_get_name(MPI_LONG_LONG, text, &length), EXPECT(!strcmp(text, "MPI_LONG_LONG_INT"));
    MPI_Type_get_name(MPI_C_FLOAT_COMPLEX, text, &length), EXPECT(!strcmp(text, "MPI_C_COMPLEX"));
    REFUSED(MPI_ERR_COMM, MPI_Comm_set_name(MPI_COMM_NULL, "mine"));
}

static MPI_Comm heard_on;
static int heard;
static void hear(MPI_Comm *comm, int *code, ...) { heard_on = *comm, heard = *code; }

static void errors_reach_the_right_handler_with_their_cause(void) {
    MPI_Comm comm, spawned;
    MPI_File file;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(hear, &handler), MPI_Comm_set_errhandler(comm, handler), MPI_Errhandler_free(&handler);
    MPI_Error_string(MPI_Send(&flag, 1, MPI_INT, 7, 0, comm), text, &length);
    EXPECT(heard_on == comm && heard == MPI_ERR_RANK && strstr(text, "MPI_Send") && strstr(text, "7"));
    MPI_Comm_spawn("no such program", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, comm, &spawned, MPI_ERRCODES_IGNORE);
    EXPECT(heard == MPI_ERR_SPAWN);
    heard = 0;
    REFUSED(MPI_ERR_NO_SUCH_FILE, MPI_File_open(comm, "no such file", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    EXPECT(!heard);
    MPI_Comm_free(&comm);

    REFUSED(MPI_ERR_COMM, MPI_Barrier(MPI_COMM_NULL));
    REFUSED(MPI_ERR_ARG, MPI_Comm_rank(WORLD, NULL));
    REFUSED(MPI_ERR_COUNT, MPI_Send(&flag, -1, MPI_INT, 0, 0, WORLD));
    REFUSED(MPI_ERR_COUNT, MPI_Send_c(&flag, INT64_MAX, MPI_INT, 0, 0, WORLD));
    REFUSED(MPI_ERR_TYPE, MPI_Send(&flag, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    REFUSED(MPI_ERR_BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    REFUSED(MPI_ERR_TAG, MPI_Send(&flag, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    REFUSED(MPI_ERR_OP, MPI_Allreduce(MPI_IN_PLACE, text, 1, MPI_DOUBLE, MPI_BAND, WORLD));

    int class, code;
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &code), MPI_Add_error_string(code, "mine");
    MPI_Error_string(code, text, &length);
    EXPECT(class > MPI_ERR_LASTCODE && class_of(code) == class && !strcmp(text, "mine"));
    REFUSED(MPI_ERR_ARG, MPI_Remove_error_class(class));
}

static void datatypes_tell_how_they_were_made(void) {
    MPI_Datatype column, huge, inner, real, again;
    MPI_Count counts[4], integers, addresses, large, types, bytes;
    int numbers[3], combiner, position = 0, matrix[6] = {0, 1, 2, 3, 4, 5}, packed[3];
    MPI_Type_vector(3, 1, 2, MPI_INT, &column);
    REFUSED(MPI_ERR_TYPE, MPI_Pack(matrix, 1, column, packed, sizeof packed, &position, WORLD));
    MPI_Type_commit(&column);
    REFUSED(MPI_ERR_TRUNCATE, MPI_Pack(matrix, 1, column, packed, 8, &position, WORLD));
    MPI_Pack(matrix, 1, column, packed, sizeof packed, &position, WORLD);
    EXPECT(position == sizeof packed && packed[2] == 4);

    MPI_Type_contiguous_c(1LL << 32, column, &huge), MPI_Type_free(&column);
    MPI_Type_size(huge, &length), MPI_Type_size_c(huge, &bytes);
    EXPECT(length == MPI_UNDEFINED && bytes == 12LL << 32);
    MPI_Type_get_envelope_c(huge, &integers, &addresses, &large, &types, &combiner);
    EXPECT(combiner == MPI_COMBINER_CONTIGUOUS && integers == 0 && large == 1 && types == 1);
    MPI_Type_get_contents_c(huge, 0, 0, 4, 1, NULL, NULL, counts, &inner);
    MPI_Type_get_contents(inner, 3, 0, 1, numbers, NULL, &again);
    EXPECT(counts[0] == 1LL << 32 && numbers[0] == 3 && numbers[2] == 2 && again == MPI_INT);
    MPI_Type_free(&inner), MPI_Type_free(&huge);

    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &real), MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    MPI_Type_size(real, &length), EXPECT(real == again && length == 8);
    REFUSED(MPI_ERR_TYPE, MPI_Type_free(&real));

    MPI_Aint at = 0;
    MPI_Pack_external("external32", &(long){258}, 1, MPI_LONG, text, sizeof text, &at);
    EXPECT(at == 4 && !memcmp(text, "\0\0\1\2", 4));
}

// An object's integer names it for exactly as long as it lives.
static void a_handler_lives_until_its_last_user_is_freed(void) {
    MPI_Comm comm, copy;
    MPI_Errhandler handler, same;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_create_errhandler(hear, &handler), MPI_Comm_set_errhandler(comm, handler);
    int number = MPI_Errhandler_toint(handler);
    MPI_Errhandler_free(&handler);
    for (int lap = 0; lap < 4; lap++) {
        MPI_Comm_get_errhandler(comm, &same), MPI_Comm_dup(comm, &copy), MPI_Comm_free(&comm), comm = copy;
        EXPECT(same == MPI_Errhandler_fromint(number));
        MPI_Errhandler_free(&same), MPI_Comm_call_errhandler(comm, MPI_ERR_OTHER), EXPECT(heard_on == comm);
    }
    MPI_Comm_free(&comm), EXPECT(MPI_Errhandler_fromint(number) == 0);
}

static void handles_survive_as_integers(void) {
    MPI_Group group;
    MPI_Comm_group(WORLD, &group);
    int number = MPI_Group_toint(group);
    EXPECT(number >= 4096 && number == MPI_Group_toint(group) && MPI_Group_fromint(number) == group);
    EXPECT(MPI_Comm_toint(WORLD) == 0x101 && MPI_Type_fromint(MPI_Type_toint(MPI_INT)) == MPI_INT);
    MPI_Group_free(&group);
    REFUSED(MPI_ERR_GROUP, MPI_Group_size(MPI_Group_fromint(number), &length));
}

static void the_tool_interface_has_no_variables(void) {
    EXPECT(MPI_T_cvar_get_num(&length) == MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &flag);
    EXPECT(MPI_T_cvar_get_num(&length) == MPI_SUCCESS && length > 0);
    EXPECT(MPI_T_cvar_get_index("any", &length) == MPI_T_ERR_INVALID_NAME);
    EXPECT(MPI_T_finalize() == MPI_SUCCESS);
}

int main(void) {
    int major, minor;
    MPI_Abi_get_version(&major, &minor), MPI_Initialized(&flag);
    EXPECT(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION && !flag);
    begin(MPI_THREAD_SINGLE);
    return_errors(1);
    info_keeps_keys_in_order();
    attributes_are_copied_and_deleted_newest_first();
    predefined_and_null_handles_have_names();
    errors_reach_the_right_handler_with_their_cause();
    datatypes_tell_how_they_were_made();
    a_handler_lives_until_its_last_user_is_freed();
    handles_survive_as_integers();
    the_tool_interface_has_no_variables();
    return end();
}
