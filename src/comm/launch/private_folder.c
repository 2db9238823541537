#include "comm/launch/private_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The owner and mode that the file system gives to a private folder of this user's. */
static struct stat granted;

static void find_granted(void)
{
    char name[] = ".ptrain-XXXXXX";
    granted.st_uid = geteuid();
    if (!mkdtemp(name))
        return;
    int folder = open(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder >= 0) {
        fstat(folder, &granted);
        close(folder);
    }
    rmdir(name);
}

/* Some network volumes choose the owner or the mode themselves, as NFS does with root_squash. There
 * a folder counts as private if it is as private as one that this process makes. */
static bool is_private(const struct stat *about)
{
    mode_t of_others = about->st_mode & (S_IRWXG | S_IRWXO);
    if (about->st_uid == geteuid() && !of_others)
        return true;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_granted);
    return about->st_uid == granted.st_uid && !(of_others & ~granted.st_mode);
}

/* Opening a folder anew is what makes NFS look for other nodes' files. Sets errno on failure. */
static int open_folder(const char *path)
{
    int parent = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent >= 0)
        close(parent);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat about;
    if (folder < 0 || (fstat(folder, &about) == 0 && is_private(&about)))
        return folder;
    close(folder);
    errno = EPERM;
    return -1;
}

static bool write_whole(int folder, const char *name, const void *data, size_t bytes)
{
    char draft[NAME_MAX];
    snprintf(draft, sizeof draft, "draft.%s", name);
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    errno = ENOSPC;
    bool written = write(file, data, bytes) == (ssize_t)bytes;
    return close(file) == 0 && written && renameat(folder, draft, folder, name) == 0;
}

int pt_private_write(const char *folder, const char *name, const void *data, size_t bytes)
{
    if (mkdir(folder, 0700) != 0 && errno != EEXIST)
        return errno;
    int opened = open_folder(folder);
    if (opened < 0)
        return errno;
    int code = faccessat(opened, name, F_OK, 0) == 0    ? EEXIST
               : write_whole(opened, name, data, bytes) ? 0
                                                        : errno;
    close(opened);
    return code;
}

bool pt_private_read(const char *folder, const char *name, void *out, size_t bytes)
{
    int opened = open_folder(folder);
    if (opened < 0)
        return false;
    int file = openat(opened, name, O_RDONLY | O_CLOEXEC);
    bool whole = file >= 0 && read(file, out, bytes) == (ssize_t)bytes;
    if (file >= 0)
        close(file);
    close(opened);
    return whole;
}

bool pt_private_holds(const char *folder, const char *name)
{
    int opened = open_folder(folder);
    if (opened < 0)
        return false;
    bool found = faccessat(opened, name, F_OK, 0) == 0;
    close(opened);
    return found;
}

void pt_private_unlink(const char *folder, const char *name)
{
    int opened = open_folder(folder);
    if (opened < 0)
        return;
    unlinkat(opened, name, 0);
    close(opened);
}

void pt_private_remove(const char *folder)
{
    /* A latecomer may add a file meanwhile. */
    for (int attempt = 0, opened; attempt < 3 && (opened = open_folder(folder)) >= 0; attempt++) {
        DIR *listing = fdopendir(opened);
        for (const struct dirent *entry; listing && (entry = readdir(listing));)
            unlinkat(opened, entry->d_name, 0);
        if (listing)
            closedir(listing);
        rmdir(folder);
    }
}
