/* A large chunk of Megatron's is verified once it has been read whole, in whatever order. */
#include "checkpoint/megatron/chunks.h"

#include <stdio.h>

#include "base/count.h"
#include "base/output.h"
#include "support/files.h"

enum { N_PARTS = 4, PART_ROWS = 100, ROWS = N_PARTS * PART_ROWS, COLS = 500 };

static float values[ROWS * COLS], part[PART_ROWS * COLS];

/* Returns how many of the parts could be read. */
static int read_parts(const int *order, uint32_t crc)
{
    pt_torch_tensor stored = {.storage = {.bytes = sizeof values, .crc = crc},
                              .dtype = PT_F32,
                              .sizes = {1, 1, ROWS, COLS},
                              .strides = {0, 0, COLS, 1}};
    pt_torch_chunk chunk = {.sizes = {1, 1, ROWS, COLS}, .file = "chunk", .tensor = &stored};
    pt_torch_entry entry = {
        .name = "w", .sizes = {1, 1, ROWS, COLS}, .chunks = &chunk, .n_chunks = 1, .deepest = 1};
    pt_chunk_reader reader = {.arena = test_arena(), .folder = scratch_path(".")};
    pt_error err;
    int done = 0;
    for (; done < N_PARTS; done++) {
        int64_t first = order[done] * PT_LENGTH(part);
        if (pt_chunks_read(&reader, &entry, first, PART_ROWS, COLS, part, &err) != PT_OK) {
            expect_contains(err.message, "the checksum does not hold");
            break;
        }
        cr_expect_arr_eq(part, values + first, sizeof part);
    }
    pt_chunks_close(&reader);
    return done;
}

Test(chunks, a_changed_value_is_noticed_as_the_last_part_is_read)
{
    static const int orders[][N_PARTS] = {{0, 1, 2, 3}, {3, 2, 1, 0}, {0, 2, 1, 3}, {0, 0, 1, 1}};
    for (int i = 0; i < PT_LENGTH(values); i++)
        values[i] = (float)i;
    uint32_t crc = pt_torch_crc(0, values, sizeof values);
    for (int is_damaged = 0; is_damaged < 2; is_damaged++) {
        values[PT_LENGTH(values) / 2] += (float)is_damaged;
        pt_error err;
        remove(scratch_path("chunk"));
        assert_ok(pt_output_file(scratch_path("chunk"), values, sizeof values, &err), err);
        for (int i = 0; i < PT_LENGTH(orders); i++)
            cr_expect_eq(read_parts(orders[i], crc), N_PARTS - is_damaged, "order %d", i);
    }
}
