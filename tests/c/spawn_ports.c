// ranks: 1
// Run as `server` and as `client`, two jobs find each other by a name, connect twice, and join over a socket.
#include "check.h"
#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

static int class_of(int code) { return MPI_Error_class(code, &code), code; }

static void greet(MPI_Comm other) {
    int sum, others;
    MPI_Comm_remote_size(other, &others), MPI_Allreduce(&size, &sum, 1, MPI_INT, MPI_SUM, other);
    CHECK(sum == others * others, "the other group is wrong");
}

static int dial(int number) {
    struct sockaddr_in address = {AF_INET, htons(number), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!connect(fd, (void *)&address, sizeof address), "cannot connect");
    return fd;
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int is_server = !strcmp(argv[1], "server"), number, fd = -1, same;
    char port[MPI_MAX_PORT_NAME] = "", wrong[MPI_MAX_PORT_NAME];
    MPI_Comm first, second, joined;
    if (is_server) {
        if (!rank) {
            MPI_Open_port(MPI_INFO_NULL, port);
            CHECK(!MPI_Publish_name("a service", MPI_INFO_NULL, port), "cannot publish");
            CHECK(class_of(MPI_Publish_name("a service", MPI_INFO_NULL, port)) == MPI_ERR_SERVICE, "published twice");
        }
        CHECK(!MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &first), "cannot accept");
        CHECK(!MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &second), "cannot accept again");
    } else {
        while (MPI_Lookup_name("a service", MPI_INFO_NULL, port)) away(5);
        CHECK(sscanf(port, "partita://127.0.0.1:%d/", &number) == 1, "the port is not on loopback");
        // A connection that says nothing holds up no other, and a wrong secret is refused.
        dial(number);
        char *secret = strrchr(strcpy(wrong, port), '/') + 1;
        *secret = *secret == '0' ? '1' : '0';
        CHECK(class_of(MPI_Comm_connect(wrong, MPI_INFO_NULL, 0, WORLD, &first)) == MPI_ERR_PORT, "wrong secret");
        CHECK(!MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &first), "cannot connect");
        CHECK(!MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &second), "cannot connect again");
        MPI_Info info;
        MPI_Info_create(&info), MPI_Info_set(info, "timeout", "0.05");
        CHECK(class_of(MPI_Comm_connect(port, info, 0, WORLD, &joined)) == MPI_ERR_PORT, "nobody accepts");
    }
    MPI_Comm_compare(first, second, &same);
    CHECK(same == MPI_CONGRUENT, "the same processes have different names");
    greet(first), MPI_Comm_disconnect(&first), greet(second);

    if (!rank && is_server) {
        CHECK(!MPI_Unpublish_name("a service", MPI_INFO_NULL, port) && !MPI_Close_port(port), "cannot close");
        CHECK(class_of(MPI_Lookup_name("a service", MPI_INFO_NULL, wrong)) == MPI_ERR_NAME, "the name stays");
        struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        socklen_t length = sizeof address;
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(!bind(listener, (void *)&address, length) && !listen(listener, 1), "cannot listen");
        getsockname(listener, (void *)&address, &length), number = ntohs(address.sin_port);
        MPI_Send(&number, 1, MPI_INT, 0, 0, second), fd = accept(listener, NULL, NULL);
    } else if (!rank) {
        MPI_Recv(&number, 1, MPI_INT, 0, 0, second, MPI_STATUS_IGNORE), fd = dial(number);
    }
    MPI_Comm_disconnect(&second);
    if (!rank) {
        char byte = 0;
        CHECK(!MPI_Comm_join(fd, &joined), "cannot join");
        CHECK(write(fd, "x", 1) == 1 && read(fd, &byte, 1) == 1 && byte == 'x', "the socket is not as it was");
        MPI_Sendrecv_replace(&is_server, 1, MPI_INT, 0, 0, 0, 0, joined, MPI_STATUS_IGNORE);
        CHECK(is_server == !strcmp(argv[1], "client"), "the joined process is wrong");
    }
    return end();
}
