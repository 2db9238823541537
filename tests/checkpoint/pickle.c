/* The reader of pickles builds inert values, and refuses what is malformed or past its limits. */
#include "checkpoint/megatron/pickle.h"

#include "base/count.h"
#include "checkpoint/megatron/index.h"
#include "support/files.h"

#define PICKLE(text)                                                                               \
    {                                                                                              \
        (const uint8_t *)(text), sizeof(text) - 1                                                  \
    }

typedef struct {
    const uint8_t *data;
    int64_t bytes;
} pickle;

Test(pickle, a_call_stays_a_record_and_no_part_of_it_is_a_pickle)
{
    /* {"call": posixpath.join("a"), "long": -2**40, "real": 1.5, "again": the call} */
    pickle p = PICKLE("\x80\x02}q\x00(\x8c\004callcposixpath\njoin\n\x8c\001a\x85Rq\x01"
                      "\x8c\004long\x8a\x06\0\0\0\0\0\xff\x8c\004realG\x3f\xf8\0\0\0\0\0\0"
                      "\x8c\005againh\x01u.");
    const pt_py *root;
    pt_error err;
    assert_ok(pt_pickle_read(&root, test_arena(), p.data, p.bytes, &err), err);
    const pt_py *call = pt_py_field(root, "call");
    cr_expect(pt_py_is(pt_py_part_of(call, PT_PY_CLASS), "join"));
    cr_expect(pt_py_is(pt_py_item(pt_py_part_of(call, PT_PY_ARGUMENTS), 0), "a"));
    cr_expect_eq(pt_py_field(root, "again"), call);
    cr_expect_eq(pt_py_field(root, "long")->number, -0x1p40);
    cr_expect_eq(pt_py_field(root, "real")->number, 1.5);
    for (int64_t bytes = 0; bytes < p.bytes; bytes++)
        cr_expect_eq(pt_pickle_read(&root, test_arena(), p.data, bytes, &err), PT_ERR_INPUT);
}

Test(pickle, a_malformed_one_is_refused_with_its_fault)
{
    static uint8_t marks[2000];
    memset(marks, '(', sizeof marks);
    const struct {
        pickle pickle;
        const char *fault;
    } cases[] = {
        {PICKLE("N(0."), "empty stack"},
        {PICKLE("Nt."), "lacks a mark"},
        {PICKLE("}(Nu."), "lacks a value"},
        {PICKLE("NNa."), "another kind"},
        {PICKLE("NNb."), "no object"},
        {PICKLE("h\x05."), "a memo that it lacks"},
        {PICKLE("Nr\xff\xff\xff\x7f."), "out of order"},
        {PICKLE("X\xff\xff\xff\xff."), "ends early"},
        {PICKLE("i."), "unknown opcode 0x69"},
        {{marks, sizeof marks}, "nests over 1000 deep"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const pt_py *root;
        pt_error err;
        pickle p = cases[i].pickle;
        cr_assert_eq(pt_pickle_read(&root, test_arena(), p.data, p.bytes, &err), PT_ERR_INPUT);
        expect_contains(err.message, cases[i].fault);
    }
}

/* An index of one tensor with five dimensions, and the place of its one chunk. */
#define WIDE_INDEX(name)                                                                           \
    "}(\x8c\023state_dict_metadata}\x8c\013" name "}(\x8c\004size(K\1K\1K\1K\1K\1t"                \
    "\x8c\006chunks]}aus\x8c\014storage_data}}\x8c\003fqn\x8c\013" name "s}su."

Test(pickle, an_index_refuses_a_weight_of_five_dimensions_and_passes_over_such_state)
{
    pt_torch_index index;
    pt_error err;
    const char *path = write_text("index", WIDE_INDEX("optimizer.m"));
    assert_ok(pt_torch_index_read(&index, test_arena(), path, &err), err);
    cr_expect_eq(pt_torch_index_find(&index, "optimizer.m")->n_chunks, 0);
    path = write_text("index", WIDE_INDEX("some.weight"));
    cr_assert_eq(pt_torch_index_read(&index, test_arena(), path, &err), PT_ERR_INPUT);
    expect_contains(err.message, "some.weight has no shape of up to 4 dimensions");
}
