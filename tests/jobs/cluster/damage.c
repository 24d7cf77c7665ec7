// Preloaded into one rank, it changes a bit of every long read from a socket, as a faulty NIC would.
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LONG = 100000 };

static ssize_t damage(ssize_t received, const struct iovec *parts) {
    if (received >= LONG && parts[0].iov_len >= LONG) ((char *)parts[0].iov_base)[LONG - 1] ^= 4;
    return received;
}

ssize_t recv(int fd, void *buffer, size_t len, int flags) {
    return damage(syscall(SYS_recvfrom, fd, buffer, len, flags, 0, 0), &(struct iovec){buffer, len});
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags) {
    return damage(syscall(SYS_recvmsg, fd, message, flags), message->msg_iov);
}
