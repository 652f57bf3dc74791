/* Preloaded into a daemon, it spoils reads of a file while a marker lies beside it:
 * FILE.slow adds 10 ms, FILE.stall blocks, and FILE.crash aborts past the file's header. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_marked(const char *path, const char *mark) {
    char marker[4200];
    snprintf(marker, sizeof marker, "%s.%s", path, mark);
    return access(marker, F_OK) == 0;
}

ssize_t pread64(int descriptor, void *buffer, size_t size, off64_t offset) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0) {
        if (is_marked(path, "slow")) usleep(10000);
        while (is_marked(path, "stall")) usleep(50000);
        if (offset > 0 && is_marked(path, "crash")) abort();
    }
    return syscall(SYS_pread64, descriptor, buffer, size, offset);
}
