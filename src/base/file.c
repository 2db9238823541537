#include "base/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/count.h"
#include "base/text.h"

void *pt_file_buffer(pt_arena *arena, int64_t bytes)
{
    char *start = PT_NEW(arena, char, bytes + PT_FILE_ALIGNMENT);
    return start + -(uintptr_t)start % PT_FILE_ALIGNMENT;
}

bool pt_file_exists(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

bool pt_file_is_empty_or_missing(const char *path)
{
    struct stat info;
    if (stat(path, &info) == 0)
        return info.st_size == 0 || S_ISDIR(info.st_mode);
    if ((errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG) || pt_file_exists(path))
        return false;
    pt_arena arena = {0};
    const char *folder = dirname(pt_arena_printf(&arena, "%s", path));
    bool is_behind_broken_link = pt_file_exists(folder) && stat(folder, &info) != 0;
    pt_arena_free(&arena);
    return !is_behind_broken_link;
}

bool pt_file_is_same(const char *a, const char *b)
{
    struct stat x, y;
    return a && b && stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev &&
           x.st_ino == y.st_ino;
}

bool pt_file_is_url(const char *path)
{
    const char *at = path;
    while (isalnum((unsigned char)*at) || (*at && strchr("+-.", *at)))
        at++;
    return isalpha((unsigned char)*path) && strncmp(at, "://", 3) == 0;
}

bool pt_file_has_suffix(const char *name, const char *suffix)
{
    size_t name_length = strlen(name), suffix_length = strlen(suffix);
    return name_length >= suffix_length && strcmp(name + name_length - suffix_length, suffix) == 0;
}

pt_status pt_file_open(pt_file *out, const char *path, pt_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return pt_fail(err, PT_ERR_INPUT, "cannot open \"%s\": %s%s", path, strerror(errno),
                       pt_file_exists(path) ? " (it is a broken symbolic link)" : "");
    if (S_ISFIFO(info.st_mode))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is a pipe (FIFO), which cannot be read out of order. Save its "
                       "contents to a file first.",
                       path);
    if (!S_ISREG(info.st_mode))
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is %s, not a regular file", path,
                       S_ISDIR(info.st_mode) ? "a folder" : "a device or socket");

    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return pt_fail(err, PT_ERR_INPUT, "cannot open \"%s\": %s", path, strerror(errno));
    *out = (pt_file){path, info.st_size, descriptor};
    return PT_OK;
}

pt_status pt_file_reopen(pt_file *out, const char *path, int64_t bytes, pt_error *err)
{
    PT_TRY(pt_file_open(out, path, err));
    if (out->bytes == bytes)
        return PT_OK;
    pt_file_close(out);
    return pt_fail(err, PT_ERR_INPUT, "\"%s\" changed during the run, from %s bytes to %s", path,
                   pt_text_count(bytes).text, pt_text_count(out->bytes).text);
}

void pt_file_close(pt_file *file)
{
    close(file->descriptor);
    file->descriptor = -1;
}

pt_status pt_file_read(const pt_file *file, int64_t offset_bytes, int64_t bytes, void *data,
                       pt_error *err)
{
    for (int64_t done = 0; done < bytes;) {
        int64_t at = offset_bytes + done;
        ssize_t count = pread(file->descriptor, (char *)data + done, (size_t)(bytes - done), at);
        if (count == 0)
            return pt_fail(err, PT_ERR_INPUT, "\"%s\" is truncated: it has nothing at byte %s",
                           file->path, pt_text_count(at).text);
        if (count < 0 && errno != EINTR)
            return pt_fail(err, PT_ERR_RUN, "cannot read \"%s\" at byte %s: %s", file->path,
                           pt_text_count(at).text, strerror(errno));
        done += pt_max(count, 0);
    }
    return PT_OK;
}

static pt_status map_whole(pt_mapping *out, const pt_file *file, pt_error *err)
{
    if (file->bytes == 0)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is empty", file->path);
    void *data = mmap(NULL, (size_t)file->bytes, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (data == MAP_FAILED)
        return pt_fail(err, PT_ERR_RUN, "cannot map the %s of \"%s\": %s",
                       pt_text_bytes(file->bytes).text, file->path, strerror(errno));
    *out = (pt_mapping){file->path, file->bytes, data};
    return PT_OK;
}

pt_status pt_file_map(pt_mapping *out, const char *path, pt_error *err)
{
    pt_file file;
    PT_TRY(pt_file_open(&file, path, err));
    pt_status status = map_whole(out, &file, err);
    pt_file_close(&file);
    return status;
}

void pt_file_unmap(pt_mapping *mapping)
{
    if (mapping->data)
        munmap((void *)mapping->data, (size_t)mapping->bytes);
    *mapping = (pt_mapping){0};
}

pt_status pt_file_read_head(pt_file_head *out, const char *path, pt_error *err)
{
    static const char lfs_pointer[] = "version https://git-lfs";
    pt_file file;
    PT_TRY(pt_file_open(&file, path, err));
    *out = (pt_file_head){file.bytes, (int)pt_min(file.bytes, sizeof out->data), {0}};
    pt_status status = pt_file_read(&file, 0, out->count, out->data, err);
    pt_file_close(&file);
    if (status == PT_OK && memcmp(out->data, lfs_pointer, strlen(lfs_pointer)) == 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is a Git LFS pointer, not the file itself. Run `git lfs pull` in "
                       "its repository.",
                       path);
    return status;
}
