/* A text file, or a folder of them one after another, whose bytes are the tokens. */
#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/count.h"
#include "data/source.h"
#include "data/text_check.h"

/* Opened for each read, because a folder can hold more files than may be open or mapped. */
typedef struct pt_text_file {
    const char *path;
    int64_t first_token, bytes;
} text_file;

static pt_status read_part(const pt_source *source, const pt_file *file, int64_t offset_bytes,
                           int64_t count, int32_t *tokens, pt_error *err)
{
    uint8_t bytes[16384];
    for (int64_t done = 0; done < count; done += PT_LENGTH(bytes)) {
        int64_t n = pt_min(count - done, PT_LENGTH(bytes)), at = offset_bytes + done;
        PT_TRY(pt_file_read(file, at, n, bytes, err));
        for (int64_t i = 0; i < n; i++) {
            if (bytes[i] >= source->config->model.vocab_size)
                return pt_source_refuse_token(source, file->path, at + i, bytes[i], err);
            tokens[done + i] = bytes[i];
        }
    }
    return PT_OK;
}

static int compare_token_with_file(const void *key, const void *item)
{
    const text_file *file = item;
    int64_t offset = *(const int64_t *)key - file->first_token;
    return offset < 0 ? -1 : offset >= file->bytes;
}

static pt_status read_text(const pt_source *source, int64_t first, int64_t count, int32_t *tokens,
                           pt_error *err)
{
    const text_file *text = bsearch(&first, source->files, (size_t)source->n_documents,
                                    sizeof(text_file), compare_token_with_file);
    for (int64_t done = 0; done < count; text++) {
        int64_t offset_bytes = first + done - text->first_token;
        int64_t n = pt_min(count - done, text->bytes - offset_bytes);
        pt_file file;
        PT_TRY(pt_file_reopen(&file, text->path, text->bytes, err));
        pt_status status = read_part(source, &file, offset_bytes, n, tokens + done, err);
        pt_file_close(&file);
        PT_TRY(status);
        done += n;
    }
    return PT_OK;
}

typedef struct {
    pt_source *source;
    pt_arena *arena;
    json_t *folders_seen; /* As a set: links can lead to a folder again, or in a circle. */
} walk;

static pt_status add_file(walk *w, const char *path, pt_error *err)
{
    pt_source *source = w->source;
    pt_file_head head;
    PT_TRY(pt_file_read_head(&head, path, err));
    if (head.file_bytes == 0)
        return PT_OK;
    PT_TRY(pt_text_check_file(path, &head, source->config->dataset.byte_tokens, err));
    *PT_PUSH(w->arena, source->files, source->n_documents) = (text_file){path, 0, head.file_bytes};
    return PT_OK;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* alphasort() would follow the locale. */
static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static pt_status add_path(walk *w, const char *path, pt_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return add_file(w, path, err);
    const char *identity =
        pt_arena_printf(w->arena, "%ju:%ju", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
    if (json_object_get(w->folders_seen, identity))
        return PT_OK;
    json_object_set_new(w->folders_seen, identity, json_null());

    struct dirent **entries;
    int n_entries = scandir(path, &entries, is_visible, by_name);
    if (n_entries < 0)
        return pt_fail(err, PT_ERR_INPUT, "cannot list \"%s\": %s", path, strerror(errno));
    const char *slash = pt_file_has_suffix(path, "/") ? "" : "/";
    pt_status status = PT_OK;
    for (int i = 0; i < n_entries; i++) {
        if (status == PT_OK)
            status = add_path(
                w, pt_arena_printf(w->arena, "%s%s%s", path, slash, entries[i]->d_name), err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const text_file *)a)->path, ((const text_file *)b)->path);
}

pt_status pt_text_files_open(pt_source *source, pt_arena *arena, pt_error *err)
{
    walk w = {source, arena, json_object()};
    pt_status status = add_path(&w, source->path, err);
    bool is_folder = json_object_size(w.folders_seen) > 0;
    json_decref(w.folders_seen);
    PT_TRY(status);
    if (source->n_documents == 0)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is empty%s", source->path,
                       is_folder ? ", but for hidden or empty files" : "");
    PT_TRY(pt_text_check_model(arena, source->config, source->path, err));

    qsort(source->files, (size_t)source->n_documents, sizeof(text_file), by_path);
    for (int64_t i = 0; i < source->n_documents; i++) {
        source->files[i].first_token = source->n_tokens;
        source->n_tokens += source->files[i].bytes;
    }
    source->format = "text";
    source->read = read_text;
    return PT_OK;
}
