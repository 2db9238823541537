#include "report/metrics_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/count.h"
#include "base/output.h"

typedef struct {
    pt_arena arena;
    const pt_config *config;
    const pt_origin *origin;
    const char *path; /* Links are resolved, so that the file is moved and a link to it stays. */
    FILE *file;
    int64_t *evaluated_at;
} opener;

const char *pt_metrics_loss_name(pt_split split)
{
    return split == PT_TEST ? "test_loss" : "valid_loss";
}

pt_status pt_metrics_file_fail(const pt_config *config, pt_error *err)
{
    return pt_fail(err, PT_ERR_RUN, "could not write logger.metrics_path \"%s\": %s",
                   config->logger.metrics_path, strerror(errno));
}

static const char *folder_of(opener *o)
{
    return dirname(pt_arena_printf(&o->arena, "%s", o->path));
}

/* Opens the file to append, since a job that evaluates may add its lines to those of one that
 * trains. */
static pt_status open_at_path(opener *o, pt_error *err)
{
    if (o->file)
        fclose(o->file);
    /* Where this fails, so does opening the file, with the reason. */
    pt_output_make_folder(folder_of(o), &(pt_error){{0}});
    int descriptor = open(o->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    o->file = descriptor >= 0 ? fdopen(descriptor, "a") : NULL;
    if (!o->file)
        return pt_metrics_file_fail(o->config, err);
    pt_output_sync_folder(folder_of(o), &(pt_error){{0}});
    return PT_OK;
}

/* Locks the file, and checks that a job which started at the same moment has not moved it. */
static pt_status lock(const opener *o, pt_error *err)
{
    struct stat held, named;
    bool is_taken = flock(fileno(o->file), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!is_taken && fstat(fileno(o->file), &held) == 0 && stat(o->path, &named) == 0 &&
        held.st_ino == named.st_ino)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "another job is writing logger.metrics_path \"%s\". Wait for it, or choose "
                   "another path",
                   o->config->logger.metrics_path);
}

/* The id of the run that wrote a file, or 0. Evaluations and version 0.1.0 write no id. */
static uint64_t owner_of(const char *path)
{
    FILE *file = fopen(path, "rb");
    char *line = NULL;
    uint64_t id = 0;
    for (size_t capacity = 0; file && !id && getline(&line, &capacity, file) > 0;) {
        const char *at = strchr(line, '\n') ? strstr(line, PT_METRICS_RUN) : NULL;
        id = at ? strtoull(at + strlen(PT_METRICS_RUN), NULL, 16) : 0;
    }
    free(line);
    if (file)
        fclose(file);
    return id;
}

static const char *numbered(opener *o, const char *stem, int64_t number)
{
    return pt_arena_printf(&o->arena, "%s.%" PRId64, stem, number);
}

/* The largest N below `limit` for which there is a STEM.N, or 0. */
static int64_t number_below(opener *o, const char *stem, int64_t limit)
{
    const char *start =
        pt_arena_printf(&o->arena, "%s.", basename(pt_arena_printf(&o->arena, "%s", stem)));
    int64_t largest = 0;
    DIR *listing = opendir(folder_of(o));
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strncmp(entry->d_name, start, strlen(start)) != 0)
            continue;
        char *end;
        int64_t number = strtoll(entry->d_name + strlen(start), &end, 10);
        largest = !*end && number < limit ? pt_max(largest, number) : largest;
    }
    if (listing)
        closedir(listing);
    return largest;
}

static const char *next_free(opener *o, const char *stem)
{
    int64_t number = number_below(o, stem, INT32_MAX) + 1;
    while (pt_file_exists(numbered(o, stem, number)))
        number++;
    return numbered(o, stem, number);
}

/* The newest of the files PATH.N that belongs to run `id`; or NULL. */
static const char *find_moved(opener *o, uint64_t id)
{
    for (int64_t number = INT32_MAX; id && (number = number_below(o, o->path, number));)
        if (owner_of(numbered(o, o->path, number)) == id)
            return numbered(o, o->path, number);
    return NULL;
}

/* The lines of the updates up to the checkpoint that the run starts from. */
typedef struct {
    char *text;
    size_t bytes;
    size_t bytes_in_place; /* This many bytes at the start of the file need no rewriting. */
    bool drops_lines;
} history;

/* Keeps the lines up to the checkpoint. An evaluation's line may lie among those of later
 * updates. */
static void sift(opener *o, history *h, char *text, size_t bytes)
{
    *h = (history){.text = text};
    char *rest = text;
    for (char *end; (end = memchr(rest, '\n', bytes - (size_t)(rest - text))); rest = end + 1) {
        size_t length = (size_t)(end - rest) + 1, start = strlen(PT_METRICS_LINE_START);
        bool is_whole = length > start && memcmp(rest, PT_METRICS_LINE_START, start) == 0;
        int64_t iteration = is_whole ? strtoll(rest + start, NULL, 10) : INT64_MAX;
        if (iteration > o->origin->progress.iteration) {
            h->drops_lines = true;
            continue;
        }
        /* An object within the line has the sources' paths, which may hold any word. */
        const char *inner = memchr(rest + 1, '{', length - 1);
        for (pt_split split = PT_VALID; split < PT_SPLIT_COUNT; split++) {
            const char *name = pt_metrics_loss_name(split);
            if (memmem(rest, inner ? (size_t)(inner - rest) : length, name, strlen(name)))
                o->evaluated_at[split] = pt_max(o->evaluated_at[split], iteration);
        }
        memmove(text + h->bytes, rest, length);
        h->bytes += length;
        h->bytes_in_place += h->drops_lines ? 0 : length;
    }
}

static pt_status read_history(opener *o, history *out, const char *path, pt_error *err)
{
    pt_file file;
    PT_TRY(pt_file_open(&file, path, err));
    char *text = PT_NEW(&o->arena, char, file.bytes + 1);
    pt_status status = pt_file_read(&file, 0, file.bytes, text, err);
    pt_file_close(&file);
    if (status == PT_OK)
        sift(o, out, text, (size_t)file.bytes);
    return status;
}

static pt_status append(const opener *o, const char *text, size_t bytes, pt_error *err)
{
    bool is_written = fwrite(text, 1, bytes, o->file) == bytes && fflush(o->file) == 0;
    return is_written ? PT_OK : pt_metrics_file_fail(o->config, err);
}

/* Removes the lines after the checkpoint from the run's own file, since those updates are
 * repeated. */
static pt_status cut_own(opener *o, pt_error *err)
{
    history h;
    PT_TRY(read_history(o, &h, o->path, err));
    if (h.drops_lines && o->origin->abandons) {
        const char *copy = next_free(o, pt_arena_printf(&o->arena, "%s.abandoned", o->path));
        PT_TRY(pt_output_copy(o->path, copy, err));
        printf("kept the metrics of later updates in \"%s\"\n", copy);
    }
    if (ftruncate(fileno(o->file), (off_t)h.bytes_in_place) != 0)
        return pt_metrics_file_fail(o->config, err);
    return append(o, h.text + h.bytes_in_place, h.bytes - h.bytes_in_place, err);
}

/* A branch shares its parent's lines up to the checkpoint, and writes them under its own id. */
static pt_status inherit(opener *o, const char *parents, pt_error *err)
{
    history h;
    PT_TRY(read_history(o, &h, parents, err));
    h.text[h.bytes] = '\0';
    const char *label = pt_arena_printf(&o->arena, PT_METRICS_RUN "%016" PRIx64, o->origin->run.id);
    size_t length = strlen(label);
    for (char *at = h.text; (at = strstr(at, PT_METRICS_RUN)) && at + length < h.text + h.bytes;
         at += length)
        memcpy(at, label, length); // NOLINT(bugprone-not-null-terminated-result)
    return append(o, h.text, h.bytes, err);
}

static pt_status take_over(opener *o, bool is_empty, uint64_t owner, pt_error *err)
{
    const pt_origin *origin = o->origin;
    bool resumes = origin->continues && !o->config->validation.skip_train;
    const char *moved = is_empty ? NULL : next_free(o, o->path);
    if (moved) {
        PT_TRY(pt_output_rename(o->path, moved, err));
        printf("moved another run's metrics to \"%s\"\n", moved);
    }
    const char *own = resumes ? find_moved(o, origin->run.id) : NULL;
    if (own)
        PT_TRY(pt_output_rename(own, o->path, err));
    if (moved || own) {
        PT_TRY(open_at_path(o, err));
        PT_TRY(lock(o, err));
    }
    if (own)
        return cut_own(o, err);
    const char *parents = !resumes                              ? NULL
                          : moved && owner == origin->parent_id ? moved
                                                                : find_moved(o, origin->parent_id);
    return parents ? inherit(o, parents, err) : PT_OK;
}

static pt_status open_file(opener *o, pt_error *err)
{
    const pt_origin *origin = o->origin;
    PT_TRY(pt_output_check_kind("logger.metrics_path", o->path, "metrics", PT_METRICS_LINE_START,
                                err));
    PT_TRY(open_at_path(o, err));
    struct stat info;
    if (fstat(fileno(o->file), &info) != 0 || !S_ISREG(info.st_mode))
        return PT_OK;
    char *real = PT_NEW(&o->arena, char, PATH_MAX);
    if (lstat(o->path, &info) == 0 && S_ISLNK(info.st_mode) && realpath(o->path, real))
        o->path = real;

    uint64_t owner = owner_of(o->path);
    bool is_own = pt_origin_owns(origin, owner) && (owner || !find_moved(o, origin->run.id));
    if (origin->continues && o->config->validation.skip_train &&
        (is_own || !owner || owner == origin->parent_id))
        return PT_OK;
    PT_TRY(lock(o, err));
    bool is_empty = fstat(fileno(o->file), &info) == 0 && info.st_size == 0;
    return is_own && !is_empty ? cut_own(o, err) : take_over(o, is_empty, owner, err);
}

pt_status pt_metrics_file_open(FILE **out, int64_t *evaluated_at, const pt_config *config,
                               const pt_origin *origin, pt_error *err)
{
    opener o = {.config = config,
                .origin = origin,
                .path = config->logger.metrics_path,
                .evaluated_at = evaluated_at};
    pt_status status = open_file(&o, err);
    *out = o.file;
    pt_arena_free(&o.arena);
    return status;
}
