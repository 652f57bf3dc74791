/* Preloaded into a daemon, it spoils the storage of a file while a marker lies beside it:
 * FILE.slow adds 10 ms to a read, FILE.stall blocks it, and FILE.crash aborts past the file's header.
 * FILE.fail holds an offset and a count: so many reads from that offset on fail with EIO.
 * FILE.lost fails every stat with EIO, and FILE.coarse gives it times of whole seconds.
 * FILE.remounted changes its inode number, as a bucket's mount does, and FILE.tally gets a byte for
 * each stat. While FILE.migrating exists, reads wait, or fail if non-blocking, as on Lustre.
 * With COUNT_NO_SLEEPS in the environment, getrusage counts no sleeps, as on gVisor. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_marked(const char *path, const char *mark) {
    char marker[4200];
    snprintf(marker, sizeof marker, "%s.%s", path, mark);
    return access(marker, F_OK) == 0;
}

static int path_of(int descriptor, char path[4096]) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, 4095) > 0;
}

static int must_fail(const char *path, long offset) {
    char marker[4200];
    long start = 0, count = 0;
    snprintf(marker, sizeof marker, "%s.fail", path);
    FILE *file = fopen(marker, "r+");
    if (!file) return 0;
    int fails = fscanf(file, "%ld %ld", &start, &count) == 2 && offset >= start && count > 0;
    rewind(file);
    fprintf(file, "%ld %ld ", start, count - fails);
    fclose(file);
    return fails;
}

ssize_t pread64(int descriptor, void *buffer, size_t size, off64_t offset) {
    char path[4096] = "";
    if (path_of(descriptor, path)) {
        if (is_marked(path, "slow")) usleep(10000);
        while (is_marked(path, "stall")) usleep(50000);
        for (; is_marked(path, "migrating"); usleep(10000))
            if (fcntl(descriptor, F_GETFL) & O_NONBLOCK) return errno = EAGAIN, -1;
        if (offset > 0 && is_marked(path, "crash")) abort();
        if (must_fail(path, offset)) return errno = EIO, -1;
    }
    return syscall(SYS_pread64, descriptor, buffer, size, offset);
}

/* OpenSlide reads with this. */
size_t fread(void *buffer, size_t size, size_t count, FILE *file) {
    char path[4096] = "";
    int saved = errno;
    if (path_of(fileno(file), path) && must_fail(path, ftell(file))) return errno = EIO, 0;
    errno = saved;
    return fread_unlocked(buffer, size, count, file);
}

int statx(int folder, const char *name, int flags, unsigned mask, struct statx *out) {
    char opened[4096] = "";
    int status = syscall(SYS_statx, folder, name, flags, mask, out);
    if (status) return status;
    const char *path = *name || !path_of(folder, opened) ? name : opened;
    if (is_marked(path, "lost")) return errno = EIO, -1;
    if (is_marked(path, "coarse")) out->stx_mtime.tv_nsec = out->stx_ctime.tv_nsec = 0;
    if (is_marked(path, "remounted")) out->stx_ino += 1;
    char tally[4200];
    snprintf(tally, sizeof tally, "%s.tally", path);
    FILE *file = is_marked(path, "tally") ? fopen(tally, "a") : NULL;
    if (file) fputc('.', file), fclose(file);
    return 0;
}

int getrusage(__rusage_who_t who, struct rusage *out) {
    int status = syscall(SYS_getrusage, who, out);
    if (getenv("COUNT_NO_SLEEPS")) out->ru_nvcsw = 0;
    return status;
}
