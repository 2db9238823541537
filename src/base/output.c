#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/count.h"
#include "base/file.h"

enum { WRITE_BACK_BYTES = 16 << 20 };

static pt_status cannot(const char *verb, const char *path, pt_error *err)
{
    return pt_fail(err, PT_ERR_RUN, "could not %s \"%s\": %s", verb, path, strerror(errno));
}

pt_status pt_output_create(pt_output *out, const char *path, pt_error *err)
{
    *out =
        (pt_output){path, .descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
    return out->descriptor < 0 ? cannot("create", path, err) : PT_OK;
}

pt_status pt_output_write(pt_output *output, const void *data, int64_t bytes, pt_error *err)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t count =
            write(output->descriptor, (const char *)data + done, (size_t)(bytes - done));
        if (count < 0 && errno != EINTR)
            return cannot("write", output->path, err);
        done += pt_max(count, 0);
    }
    output->bytes += bytes;
    /* This write-back is only advice, so that the disk works while the rest is prepared. */
    if (output->bytes - output->bytes_on_their_way >= WRITE_BACK_BYTES) {
        sync_file_range(output->descriptor, output->bytes_on_their_way, 0, SYNC_FILE_RANGE_WRITE);
        output->bytes_on_their_way = output->bytes;
    }
    return PT_OK;
}

pt_status pt_output_seek(pt_output *output, int64_t offset_bytes, pt_error *err)
{
    return lseek(output->descriptor, offset_bytes, SEEK_SET) < 0
               ? cannot("write", output->path, err)
               : PT_OK;
}

pt_status pt_output_close(pt_output *output, pt_status status, pt_error *err)
{
    if (status == PT_OK && fsync(output->descriptor) != 0)
        status = cannot("write", output->path, err);
    if (close(output->descriptor) != 0 && status == PT_OK)
        status = cannot("write", output->path, err);
    return status;
}

pt_status pt_output_file(const char *path, const void *data, int64_t bytes, pt_error *err)
{
    pt_output output;
    PT_TRY(pt_output_create(&output, path, err));
    return pt_output_close(&output, pt_output_write(&output, data, bytes, err), err);
}

pt_status pt_output_copy(const char *from, const char *to, pt_error *err)
{
    pt_mapping source;
    if (pt_file_map(&source, from, err) != PT_OK)
        return PT_ERR_RUN;
    pt_status status = pt_output_file(to, source.data, source.bytes, err);
    pt_file_unmap(&source);
    return status;
}

pt_status pt_output_check_kind(const char *setting, const char *path, const char *kind,
                               const char *start, pt_error *err)
{
    struct stat info;
    FILE *file = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? fopen(path, "rb") : NULL;
    if (!file)
        return PT_OK;
    int read = EOF;
    while (*start && (read = fgetc(file)) == *start)
        start++;
    fclose(file);
    if (!*start || read == EOF)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "%s \"%s\" exists and does not hold %s, so it is left as it is. Choose another "
                   "path, or remove the file.",
                   setting, path, kind);
}

/* A failure to make a parent is not checked, since making the folder itself then reports it. */
pt_status pt_output_make_folder(const char *path, pt_error *err)
{
    pt_arena arena = {0};
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(pt_arena_printf(&arena, "%.*s", (int)(slash - path), path), 0777);
    pt_arena_free(&arena);
    struct stat info;
    if (mkdir(path, 0777) == 0 ||
        (errno == EEXIST && stat(path, &info) == 0 && S_ISDIR(info.st_mode)))
        return PT_OK;
    return cannot("make the folder", path, err);
}

/* Some file systems cannot, and have no need to. */
pt_status pt_output_sync_folder(const char *path, pt_error *err)
{
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return cannot("open", path, err);
    pt_status status =
        fsync(descriptor) == 0 || errno == EINVAL ? PT_OK : cannot("sync", path, err);
    close(descriptor);
    return status;
}

pt_status pt_output_rename(const char *from, const char *to, pt_error *err)
{
    if (rename(from, to) == 0)
        return PT_OK;
    return pt_fail(err, PT_ERR_RUN, "could not rename \"%s\" to \"%s\": %s", from, to,
                   strerror(errno));
}

/* NFS keeps a file, under another name, for as long as some process reads it. */
static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path) == 0 || errno == EBUSY || errno == ENOTEMPTY ? 0 : -1;
}

pt_status pt_output_remove(const char *path, pt_error *err)
{
    enum { MOST_OPEN_FOLDERS = 8 };
    if (nftw(path, remove_entry, MOST_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT)
        return PT_OK;
    return cannot("remove", path, err);
}
