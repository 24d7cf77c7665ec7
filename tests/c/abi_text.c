// ranks: 2
// Text that is not UTF-8 comes back byte for byte, also where a limit cuts it.
#include "abi.h"

static const char LATIN[] = "gr\xfc\xdf" "e \xff", OTHER[] = "gr\xf6\xdf" "e \xff";

static void info_objects(void) {
    char back[MPI_MAX_INFO_VAL + 1], longest[MPI_MAX_INFO_KEY] = {0};
    int room = sizeof back, is_set, length;
    MPI_Info info, copy;
    memset(longest, 0xe9, sizeof longest - 1);
    MPI_Info_create(&info);
    MPI_Info_set(info, LATIN, OTHER), MPI_Info_set(info, OTHER, "\xc3\xa9"), MPI_Info_set(info, longest, longest);
    MPI_Info_dup(info, &copy), MPI_Info_free(&info);
    MPI_Info_get_nkeys(copy, &length), EXPECT(length == 3);
    MPI_Info_get_string(copy, LATIN, &room, back, &is_set), EXPECT(is_set && room == sizeof OTHER && !strcmp(back, OTHER));
    room = 2, MPI_Info_get_string(copy, OTHER, &room, back, &is_set), EXPECT(room == 3 && !strcmp(back, "\xc3"));
    MPI_Info_delete(copy, LATIN);
    MPI_Info_get_nthkey(copy, 0, back), EXPECT(!strcmp(back, OTHER));
    MPI_Info_get_nthkey(copy, 1, back), EXPECT(!strcmp(back, longest));
    MPI_Info_free(&copy);

    MPI_Info_create_env(2, (char *[]){(char *)LATIN, (char *)OTHER}, &info);
    room = sizeof back, MPI_Info_get_string(info, "argv", &room, back, &is_set), EXPECT(is_set && !strcmp(back, OTHER));
    MPI_Info_free(&info);
}

static void names_and_error_strings(void) {
    char back[MPI_MAX_ERROR_STRING], longer[2 * MPI_MAX_OBJECT_NAME] = {0};
    int length, class;
    MPI_Comm_set_name(WORLD, LATIN), MPI_Comm_get_name(WORLD, back, &length);
    EXPECT(length == strlen(LATIN) && !strcmp(back, LATIN));
    memset(longer, 0xe9, sizeof longer - 1);
    MPI_Type_set_name(MPI_INT, longer), MPI_Type_get_name(MPI_INT, back, &length);
    EXPECT(length == MPI_MAX_OBJECT_NAME - 1 && !strncmp(back, longer, length) && back[length] == 0);
    MPI_Add_error_class(&class), MPI_Add_error_string(class, LATIN), MPI_Error_string(class, back, &length);
    EXPECT(length == strlen(LATIN) && !strcmp(back, LATIN));
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    info_objects();
    names_and_error_strings();
    return end();
}
