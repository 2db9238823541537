/* An input is a manifest less its first line, the checksum, which is added. Beside it lie the files
 * of a real checkpoint. */
#include <inttypes.h>
#include <unistd.h>

#include "base/count.h"
#include "checkpoint/format/reader.h"
#include "config/record/record.h"
#include "fuzz/harness.h"

#define SAVED SOURCE_ROOT "/tests/checkpoint/version-1/iter_0000002"

enum { MOST_ROWS = 32, MOST_COLS = 32 };

/* Links the checkpoint's files on the first call. */
static const pt_config *prepare(void)
{
    static pt_reader saved;
    if (saved.config)
        return saved.config;
    pt_error err = {{0}};
    fuzz_require(pt_reader_open(&saved, SAVED, &err) == PT_OK, err.message);
    for (int64_t i = 0; i < saved.manifest.n_files; i++) {
        const char *name = saved.manifest.files[i].name;
        unlink(name);
        fuzz_require(symlink(pt_arena_printf(&saved.arena, SAVED "/%s", name), name) == 0, name);
    }
    return saved.config;
}

static void read_arrays(pt_reader *reader)
{
    const pt_manifest *m = &reader->manifest;
    for (int64_t i = 0; i < m->n_files; i++)
        fuzz_require(!strchr(m->files[i].name, '/'), "a file lies outside the folder");
    pt_error err = {{0}};
    for (int64_t i = 0; i < m->n_arrays; i++) {
        const pt_saved_array *a = &m->arrays[i];
        pt_box box = {0, pt_min(a->rows, MOST_ROWS), pt_min(a->cols, MOST_COLS), a->cols};
        float *values = PT_NEW(&reader->arena, float, box.rows *box.cols);
        fuzz_accepted(pt_reader_read_floats(reader, a, box, values, &err), &err);
    }
    fuzz_accepted(pt_reader_verify(reader, &err), &err);
}

void fuzz(pt_arena *arena, fuzz_input input)
{
    const pt_config *original = prepare();
    char *text = pt_arena_printf(arena, "{\"checksum\": \"%016" PRIx64 "\",\n%s",
                                 pt_checksum(input.data, (int64_t)strlen(input.data)), input.data);
    fuzz_write(PT_MANIFEST, (fuzz_input){text, strlen(text)});
    pt_reader reader;
    pt_error err = {{0}};
    if (fuzz_accepted(pt_reader_open(&reader, ".", &err), &err)) {
        read_arrays(&reader);
        pt_record_changes(arena, reader.config, original, &(int){0});
    }
    pt_reader_close(&reader);
}
