/* Preloaded into a server or its database, this makes each sync take SYNC_DELAY_US longer, as on a slower disk. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    usleep(SYNC_DELAY_US);
    return syscall(SYS_fsync, fd);
}

int fdatasync(int fd) {
    usleep(SYNC_DELAY_US);
    return syscall(SYS_fdatasync, fd);
}
