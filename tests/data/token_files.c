/* Megatron's .bin/.idx pairs and llm.c's shards, whole and damaged. */
#include <jansson.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/count.h"
#include "data/fixture.h"

#define ORACLES SOURCE_ROOT "/tests/oracles/indexed"

enum { U8 = 1, I8, I16, I32, I64, F64, F32, U16 };
static const int widths[] = {[U8] = 1, [I8] = 1, [I16] = 2, [I32] = 4, [I64] = 8, [U16] = 2};

static const int64_t twelve[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};

static void patch_number(const char *name, int64_t offset_bytes, int64_t value, int width)
{
    patch_file(scratch_path(name), offset_bytes, &value, (size_t)width);
}

static void resize(const char *name, int64_t bytes)
{
    cr_assert_eq(truncate(scratch_path(name), bytes), 0);
}

static void patch_tokens(const char *name, int64_t offset_bytes, const int64_t *tokens, int count,
                         int width)
{
    for (int64_t i = 0; i < count; i++)
        patch_number(name, offset_bytes + i * width, tokens[i], width);
}

static char *put(char *at, int64_t value, size_t width)
{
    return mempcpy(at, &value, width);
}

/* Writes "d.idx" for n sequences of one length, and a sparse "d.bin" of zeros. */
static pt_config *write_pair(int code, int64_t n, int64_t length, int64_t n_documents)
{
    char *index = PT_NEW(test_arena(), char, (size_t)(34 + 20 * n + 8));
    char *at = put(put(mempcpy(index, "MMIDIDX\0", 9), 1, 8), code, 1);
    at = put(put(at, n, 8), n_documents + 1, 8);
    for (int64_t i = 0; i < n; i++)
        at = put(at, length, 4);
    for (int64_t i = 0; i < n; i++)
        at = put(at, i * length * widths[code], 8);
    for (int64_t i = 0; i <= n_documents; i++)
        at = put(at, i == n_documents ? n : i, 8);
    write_bytes("d.idx", index, (size_t)(at - index));
    write_text("d.bin", "");
    resize("d.bin", n * length * widths[code]);
    return config_for(scratch_path("d"), 1);
}

/* Three documents of four tokens. The lengths start at byte 34 and the offsets at 46. */
static pt_config *write_twelve(int code)
{
    pt_config *config = write_pair(code, 3, 4, 3);
    patch_tokens("d.bin", 0, twelve, 12, widths[code]);
    return config;
}

static pt_config *write_shard(const char *name, int32_t magic, int32_t version, int width)
{
    int32_t header[256] = {magic, version, 12};
    const char *path = write_bytes(name, header, sizeof header);
    patch_tokens(name, sizeof header, twelve, 12, width);
    return config_for(path, 1);
}

static void expect_refused(const pt_config *config, const char *cause)
{
    const char *message = refusal(config);
    expect_contains(message, cause);
}

static pt_sample_place place_of(const pt_dataset *dataset, int64_t number)
{
    pt_sample_place place;
    pt_error err;
    assert_ok(pt_dataset_locate(dataset, PT_TRAIN, number, &place, &err), err);
    return place;
}

/* `starts` gets the first token of each sequence, and their total. Returns how many sequences. */
static int flatten(const json_t *documents, int64_t *tokens, int64_t *starts)
{
    int n = 0;
    starts[0] = 0;
    for (size_t d = 0; d < json_array_size(documents); d++)
        for (size_t s = 0; s < json_array_size(json_array_get(documents, d)); s++, n++) {
            const json_t *sequence = json_array_get(json_array_get(documents, d), s);
            starts[n + 1] = starts[n];
            for (size_t t = 0; t < json_array_size(sequence); t++)
                tokens[starts[n + 1]++] = json_integer_value(json_array_get(sequence, t));
        }
    return n;
}

Test(indexed, files_from_megatron_give_their_tokens_split_by_sequences)
{
    json_t *root = json_load_file(ORACLES "/documents.json", 0, NULL);
    const json_t *datasets = json_object_get(root, "datasets");
    cr_assert_eq(json_array_size(datasets), 3);
    for (size_t i = 0; i < 3; i++) {
        const json_t *want = json_array_get(datasets, i);
        int64_t tokens[2048], starts[64] = {0};
        int n = flatten(json_object_get(want, "documents"), tokens, starts);
        const char *prefix = json_string_value(json_object_get(want, "prefix"));
        pt_config *config = config_for(text_of(ORACLES "/%s", prefix), 8);
        config->model.vocab_size = json_integer_value(json_object_get(want, "vocab_size"));
        expect_split(config, PT_TRAIN, tokens, starts[n]);

        config->dataset.seq_length = 1;
        set_split(config, 1, 1, 1);
        int bounds[] = {0, (n + 1) / 3, (2 * n + 1) / 3, n};
        for (pt_split s = PT_TRAIN; s < PT_SPLIT_COUNT; s++)
            expect_split(config, s, tokens + starts[bounds[s]],
                         starts[bounds[s + 1]] - starts[bounds[s]]);
    }
    json_decref(root);
}

Test(indexed, either_name_or_the_prefix_finds_the_pair)
{
    write_twelve(U16);
    write_text("d/raw.txt", "a folder with the prefix for a name");
    static const char *const names[] = {"d", "d.bin", "d.idx"};
    for (int i = 0; i < PT_LENGTH(names); i++)
        expect_split(config_for(scratch_path(names[i]), 2), PT_TRAIN, twelve, 12);
}

Test(indexed, every_integer_type_is_read_with_its_sign)
{
    static const struct {
        int code;
        int64_t bad;
    } cases[] = {{U8, 200},    {I8, -1},  {I16, -300},     {U16, 65535},
                 {I32, 70000}, {I32, -1}, {I64, 1L << 32}, {I64, INT64_MIN}};
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        pt_config *config = write_twelve(cases[i].code);
        config->model.vocab_size = 13;
        expect_split(config, PT_TRAIN, twelve, 12);
        int width = widths[cases[i].code];
        patch_number("d.bin", 7L * width, cases[i].bad, width);
        expect_refused(config,
                       text_of("d.bin\" has token %ld at byte %d, outside the vocabulary of 13",
                               cases[i].bad, 7 * width));
    }
    pt_config *config = write_twelve(U16);
    config->model.vocab_size = 12;
    expect_refused(config, "has token 12 at byte 22");
}

Test(indexed, only_a_single_document_splits_by_tokens)
{
    static const struct {
        int n_sequences, n_documents, n_train;
    } cases[] = {{2, 2, 12}, {6, 6, 8}, {6, 2, 8}, {1, 1, 9}, {6, 1, 9}};
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        int n = cases[i].n_sequences, n_train = cases[i].n_train;
        pt_config *config = write_pair(U16, n, 12 / n, cases[i].n_documents);
        patch_tokens("d.bin", 0, twelve, 12, 2);
        set_split(config, 3, 1, 0); /* 1.5 sequences round up to 2, and 4.5 down to 4. */
        expect_split(config, PT_TRAIN, twelve, n_train);
        expect_split(config, PT_VALID, twelve + n_train, 12 - n_train);
    }
}

Test(indexed, reaches_tokens_beyond_32_bits_through_a_large_index)
{
    int64_t n = 1 << 19, length = 1 << 14, valid_start = n * length / 4 * 3;
    pt_config *config = write_pair(U16, n, length, n);
    patch_tokens("d.bin", 2 * valid_start, twelve, 12, 2);
    set_split(config, 3, 1, 0);
    pt_dataset *dataset = open_dataset(config);
    cr_expect_str_eq(pt_dataset_describe(dataset, test_arena(), 0, 0),
                     "Megatron .bin/.idx, 8,589,934,592 tokens in 524,288 documents");
    cr_expect_eq(pt_dataset_samples(dataset, PT_TRAIN), valid_start - 1);
    cr_expect_eq(read_sample(dataset, config, PT_VALID, 3)[1], twelve[4]);
    pt_dataset_close(dataset);

    set_split(config, 1, 0, 0);
    dataset = open_dataset(config);
    cr_expect_eq(read_sample(dataset, config, PT_TRAIN, valid_start + 3)[1], twelve[4]);
    pt_sample_place place = place_of(dataset, valid_start + 3);
    cr_expect(place.token == valid_start + 3 && place.byte == 2 * place.token);
    cr_expect_eq(place.document, n / 4 * 3);
    pt_dataset_close(dataset);
}

Test(indexed, a_large_index_is_checked_where_a_split_starts)
{
    int64_t n = 1000000, start = 900000, offsets = 34 + 4 * n;
    pt_config *config = write_pair(U8, n, 1, n);
    set_split(config, 8, 1, 1);
    patch_tokens("d.idx", offsets + 8 * (start - 1), (int64_t[]){n + 1, n + 2}, 2, 8);
    expect_refused(config, "sequence 899,999");
    patch_tokens("d.idx", offsets + 8 * (start - 1), (int64_t[]){1, 2}, 2, 8);
    expect_refused(config, "sequence 900,000 starts before");
}

Test(indexed, a_damaged_field_is_named)
{
    static const struct {
        int offset_bytes, width;
        int64_t value;
        const char *cause;
    } cases[] = {
        {0, 1, 'X', "d.idx\" is not a Megatron index"},
        {9, 8, 2, "d.idx\" has version 2"},
        {17, 1, F32, "type code 7"},
        {17, 1, 200, "type code 200"},
        {17, 1, I32, "sequence 0"},
        {18, 8, -1, "counts at byte 18"},
        {18, 8, INT64_MAX, "counts at byte 18"},
        {18, 8, 1000, "d.idx\" is truncated: it ends at byte 102"},
        {26, 8, 0, "counts at byte 18"},
        {38, 4, -4, "length at byte 38"},
        {38, 4, 5, "sequence 1"},
        {42, 4, 5, "d.bin\" is truncated: it ends at byte 24, but its .idx file calls for 26"},
        {42, 4, 3, "d.bin\" is too long"},
        {46, 8, 2, "offset at byte 46"},
        {62, 8, INT64_MAX - 1, "sequence 1"},
        {94, 8, 2, "d.idx\" is damaged at byte 94"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        pt_config *config = write_twelve(U16);
        patch_number("d.idx", cases[i].offset_bytes, cases[i].value, cases[i].width);
        expect_refused(config, cases[i].cause);
    }
}

static void expect_every_cut_named(const pt_config *config, const char *name, int from, int down_to)
{
    for (int bytes = from; bytes >= down_to; bytes--) {
        resize(name, bytes);
        expect_refused(config, bytes
                                   ? text_of("%s\" is truncated: it ends at byte %d,", name, bytes)
                                   : text_of("%s\" is empty", name));
    }
}

Test(indexed, a_cut_or_missing_half_is_named)
{
    expect_every_cut_named(write_twelve(U16), "d.idx", 101, 0);
    expect_every_cut_named(write_twelve(U16), "d.bin", 23, 0);
    expect_refused(write_pair(U16, 0, 0, 0), "d.idx\" is empty");

    pt_config *config = write_twelve(U16);
    unlink(scratch_path("d.bin"));
    expect_refused(config, "d.bin\": No such file");
    config = write_twelve(U16);
    unlink(scratch_path("d.idx"));
    expect_refused(config, "d.bin\" looks like half of a Megatron pair, without its .idx");
}

Test(shard, both_versions_are_read_under_any_name_and_split_by_tokens)
{
    pt_config *configs[] = {write_shard("a.bin", 20240520, 1, 2), write_shard("b", 20240801, 7, 4)};
    for (int i = 0; i < 2; i++) {
        set_split(configs[i], 3, 1, 0);
        expect_split(configs[i], PT_TRAIN, twelve, 9);
        expect_split(configs[i], PT_VALID, twelve + 9, 3);
    }
}

Test(shard, damage_is_named)
{
    expect_refused(write_shard("a.bin", 20240520, 7, 2),
                   "a.bin\" is an llm.c shard whose version, 7");
    expect_refused(write_shard("a.bin", 20240520, 1, 4), "a.bin\" is too long");

    pt_config *config = write_shard("a.bin", 20240801, 7, 4);
    patch_number("a.bin", 1028, UINT32_MAX, 4);
    expect_refused(config, "a.bin\" has token 4294967295 at byte 1,028");
    resize("a.bin", 1030);
    expect_refused(config,
                   "a.bin\" is truncated: it ends at byte 1,030, but its header calls for 1,072");
    expect_every_cut_named(config, "a.bin", 16, 4);
}

Test(shard, one_that_is_cut_during_the_run_is_named)
{
    pt_dataset *dataset = open_dataset(write_shard("a.bin", 20240520, 1, 2));
    resize("a.bin", 1030);
    pt_error err;
    cr_expect_eq(pt_dataset_read(dataset, PT_TRAIN, 2, (int32_t[2]){0}, &err), PT_ERR_INPUT);
    expect_contains(err.message, "a.bin\" is truncated: it has nothing at byte 1,030");
    pt_dataset_close(dataset);
}

Test(many_files, shards_join_in_the_order_of_their_names_though_few_can_be_open)
{
    enum { N = 60 };
    int64_t want[12 * N];
    for (int i = N - 1; i >= 0; i--) {
        const char *name = text_of("f/s_%02d.bin", i);
        write_shard(name, i % 2 ? 20240520 : 20240801, i % 2 ? 1 : 7, i % 2 ? 2 : 4);
        memcpy(&want[12 * i], twelve, sizeof twelve);
        patch_number(name, 1024, want[12 * i] = 100 + i, 2);
    }
    write_text("f/README.md", "About these shards");
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 40}), 0);
    expect_split(config_for(scratch_path("f"), 17), PT_TRAIN, want, 12 * N);
    expect_split(config_for(scratch_path("f/s_1?"), 5), PT_TRAIN, want + 120, 120);

    write_text("f/raw.txt", "Some text");
    expect_refused(config_for(scratch_path("f"), 1), "holds both tokens");
    expect_refused(config_for(scratch_path("f/*.idx"), 1), "no file matches");
    pt_config *config = config_for(scratch_path("f/*.bin"), 1);
    resize("f/s_31.bin", 1040);
    expect_refused(config, "s_31.bin\" is truncated: it ends at byte 1,040");
    resize("f/s_31.bin", 0);
    expect_refused(config, "s_31.bin\" is empty");
}

Test(many_files, pairs_count_once_and_split_by_all_their_sequences)
{
    int64_t want[24];
    for (int i = 0; i < 2; i++) {
        write_pair(i ? I32 : U8, i ? 6 : 2, i ? 2 : 6, 2);
        for (int t = 0; t < 12; t++)
            want[12 * i + t] = 12 * i + t;
        patch_tokens("d.bin", 0, want + 12 * i, 12, i ? 4 : 1);
        rename(scratch_path("d.bin"), scratch_path(text_of("f/%d.bin", i)));
        rename(scratch_path("d.idx"), scratch_path(text_of("f/%d.idx", i)));
    }
    static const char *const names[] = {"f", "f/*", "f/*.idx", "f/[01]"};
    for (int i = 0; i < PT_LENGTH(names); i++) {
        pt_config *config = config_for(scratch_path(names[i]), 1);
        set_split(config, 5, 3, 0);
        expect_split(config, PT_TRAIN, want, 18);
        expect_split(config, PT_VALID, want + 18, 6);
    }
    pt_config *config = config_for(scratch_path("f"), 1);
    pt_dataset *dataset = open_dataset(config);
    for (int t = 0; t < 23; t++) {
        pt_sample_place place = place_of(dataset, 23 + t);
        cr_expect_str_eq(place.file, scratch_path(t < 12 ? "f/0.bin" : "f/1.bin"));
        cr_expect(place.epoch == 1 && place.token == t % 12, "token %d", t);
        cr_expect_eq(place.document, t < 12 ? t / 6 : t >= 14, "token %d", t);
    }
    pt_dataset_close(dataset);
    unlink(scratch_path("f/1.idx"));
    expect_refused(config, "1.bin\" looks like half of a Megatron pair");
}

Test(prefix_glob, finds_half_a_pair_and_prefers_a_whole_one_to_its_text)
{
    write_twelve(U16);
    write_text("d", "the text that was tokenised");
    pt_config *config = config_for(scratch_path("?"), 1);
    expect_split(config, PT_TRAIN, twelve, 12);
    cr_assert_eq(link(scratch_path("d.idx"), scratch_path("e.idx")), 0);
    expect_contains(refusal(config), "e.idx\" looks like half of a Megatron pair");
}
