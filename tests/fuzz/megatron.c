/* An input is three files of the oracles' smallest Megatron checkpoint: its index, its first file
 * of chunks, and one that stands for both common.pt and train_state.pt. */
#include <string.h>

#include "checkpoint/format/reader.h"
#include "config/load.h"
#include "fuzz/harness.h"

static const pt_config *model_config(void)
{
    static pt_arena arena;
    static const pt_config *config;
    const char *file = SOURCE_ROOT "/tests/oracles/megatron/smallest/config.yaml";
    if (!config)
        config = pt_config_load(&arena, &(pt_config_request){.files = &file, .n_files = 1},
                                &(pt_findings){0});
    fuzz_require(config, "the model's settings are refused");
    return config;
}

static void read_arrays(pt_arena *arena, pt_reader *reader)
{
    pt_error err = {{0}};
    for (int64_t i = 0; i < reader->manifest.n_arrays; i++) {
        const pt_saved_array *array = &reader->manifest.arrays[i];
        int64_t count = array->rows * array->cols, half = array->cols / 2;
        float *values = PT_NEW(arena, float, count);
        pt_box columns = {.first = half, .rows = array->rows, .cols = half, .pitch = array->cols};
        fuzz_accepted(pt_reader_read(reader, array, pt_box_of((pt_range){0, count}), values, &err),
                      &err);
        fuzz_accepted(pt_reader_read(reader, array, columns, values, &err), &err);
    }
    fuzz_accepted(pt_reader_verify(reader, &err), &err);
}

/* A ZIP entry without a checksum is taken as it is, so changes to its pickle reach the parser. */
static void clear_checksums(fuzz_input input)
{
    enum { CRC_OFFSET = 16, CRC_BYTES = 4 };
    for (size_t at = 0; at + CRC_OFFSET + CRC_BYTES <= input.bytes; at++)
        if (memcmp(input.data + at, "PK\1\2", 4) == 0)
            memset(input.data + at + CRC_OFFSET, 0, CRC_BYTES);
}

void fuzz(pt_arena *arena, fuzz_input input)
{
    clear_checksums(input);
    fuzz_input chunks = fuzz_split(&input, FUZZ_PARTS);
    fuzz_input common = chunks.data ? fuzz_split(&chunks, FUZZ_PARTS) : chunks;
    char backend[] = "{\"sharded_backend\": \"torch_dist\"}";
    fuzz_write("metadata.json", (fuzz_input){.data = backend, .bytes = strlen(backend)});
    fuzz_write(".metadata", input);
    fuzz_write("__0_0.distcp", chunks);
    fuzz_write("common.pt", common);
    fuzz_write("train_state.pt", common);
    pt_reader reader;
    pt_error err = {{0}};
    if (fuzz_accepted(pt_reader_open_for(&reader, ".", model_config(), true, &err), &err))
        read_arrays(arena, &reader);
    pt_reader_close(&reader);
}
