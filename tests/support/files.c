#include "support/files.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static pt_arena arena;
static char *folder;

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

__attribute__((destructor)) static void clean_up(void)
{
    if (folder)
        nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    pt_arena_free(&arena);
}

pt_arena *test_arena(void)
{
    return &arena;
}

const char *scratch_path(const char *name)
{
    if (!folder) {
        const char *parent = getenv("TMPDIR");
        folder = mkdtemp(text_of("%s/ptrain-test-XXXXXX", parent ? parent : "/tmp"));
        cr_assert_not_null(folder);
    }
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(text_of("%s/%.*s", folder, (int)(slash - name), name), 0700);
    return text_of("%s/%s", folder, name);
}

const char *write_bytes(const char *name, const void *bytes, size_t count)
{
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    cr_assert(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0, "%s", path);
    return path;
}

const char *write_text(const char *name, const char *text)
{
    return write_bytes(name, text, strlen(text));
}

char *read_file(const char *path, size_t *count)
{
    struct stat info = {0};
    FILE *file = fopen(path, "rb");
    cr_assert(file && stat(path, &info) == 0, "cannot read %s", path);
    char *bytes = PT_NEW(&arena, char, (size_t)info.st_size + 1);
    size_t n_read = fread(bytes, 1, (size_t)info.st_size, file);
    fclose(file);
    if (count)
        *count = n_read;
    return bytes;
}
