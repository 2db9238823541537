#include "data/examples/prepared.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "config/row_files.h"

enum { TOKENS, MASK, SEQUENCES, MEMBERS, EXAMPLES };

static const struct {
    const char *name;
    const char *count; /* The member of the record that counts its items. */
    int item_bytes, n_extra_items;
} arrays[PT_PREPARED_FILE_COUNT] = {
    [TOKENS] = {"tokens.bin", "tokens", 4, 0},
    [MASK] = {"mask.bin", "tokens", 1, 0},
    [SEQUENCES] = {"sequences.bin", "sequences", 8, 1},
    [MEMBERS] = {"members.bin", "members", 8, 0},
    [EXAMPLES] = {"examples.bin", "examples", 8, 1},
};

static pt_status refuse_damage(const char *file, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT, "%s is damaged. Copy the folder again, or prepare it again.",
                   file);
}

static int64_t count_of(const pt_prepared *p, int array)
{
    return p->files[array].bytes / arrays[array].item_bytes - arrays[array].n_extra_items;
}

static pt_status read_record(pt_prepared *p, const char *path, pt_error *err)
{
    pt_mapping text;
    PT_TRY(pt_file_map(&text, path, err));
    p->record = pt_json_parse(text.data, (size_t)text.bytes, JSON_ALLOW_NUL, &(json_error_t){0});
    pt_file_unmap(&text);
    json_int_t version = json_integer_value(json_object_get(p->record, "ptrain_examples"));
    if (version > PT_PREPARED_VERSION)
        return pt_fail(err, PT_ERR_INPUT, "a newer ptrain-tokenize made them. Prepare them again.");
    return version == PT_PREPARED_VERSION ? PT_OK : refuse_damage("examples.json", err);
}

static pt_status map_arrays(pt_prepared *p, pt_arena *arena, const char *folder, pt_error *err)
{
    for (int i = 0; i < PT_PREPARED_FILE_COUNT; i++) {
        PT_TRY(pt_file_map(&p->files[i], pt_arena_printf(arena, "%s/%s", folder, arrays[i].name),
                           err));
        if (p->files[i].bytes % arrays[i].item_bytes || count_of(p, i) < 1 ||
            count_of(p, i) != json_integer_value(json_object_get(p->record, arrays[i].count)))
            return refuse_damage(arrays[i].name, err);
    }
    p->examples = (pt_examples){.tokens = (const void *)p->files[TOKENS].data,
                                .loss_mask = p->files[MASK].data,
                                .sequence_starts = (const void *)p->files[SEQUENCES].data,
                                .members = (const void *)p->files[MEMBERS].data,
                                .example_starts = (const void *)p->files[EXAMPLES].data,
                                .n_tokens = count_of(p, TOKENS)};
    return PT_OK;
}

static pt_status read_splits(pt_prepared *p, pt_error *err)
{
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++) {
        json_int_t first, count;
        if (json_unpack(p->record, "{s{s{sI sI}}}", "splits", pt_row_split_names[split], "first",
                        &first, "examples", &count) ||
            first < 0 || count < (split == PT_TRAIN) || count > count_of(p, EXAMPLES) - first)
            return refuse_damage("examples.json", err);
        p->examples.splits[split].first = first;
        p->examples.splits[split].count = count;
    }
    return PT_OK;
}

/* Whether `count` ranges, none of them empty, fill [0, end). */
static bool are_ranges(const int64_t *starts, int64_t count, int64_t end)
{
    for (int64_t i = 0; i < count; i++)
        if (starts[i] >= starts[i + 1])
            return false;
    return starts[0] == 0 && starts[count] == end;
}

static pt_status check_indexes(const pt_prepared *p, pt_error *err)
{
    const pt_examples *e = &p->examples;
    if (!are_ranges(e->sequence_starts, count_of(p, SEQUENCES), e->n_tokens))
        return refuse_damage(arrays[SEQUENCES].name, err);
    if (!are_ranges(e->example_starts, count_of(p, EXAMPLES), count_of(p, MEMBERS)))
        return refuse_damage(arrays[EXAMPLES].name, err);
    for (int64_t i = 0; i < count_of(p, MEMBERS); i++)
        if (e->members[i] < 0 || e->members[i] >= count_of(p, SEQUENCES))
            return refuse_damage(arrays[MEMBERS].name, err);
    return PT_OK;
}

static pt_status check_sequence(pt_sequence sequence, const pt_config *config, pt_error *err)
{
    uint8_t marks = 0;
    uint32_t largest = 0;
    for (int64_t i = 0; i < sequence.length; i++) {
        marks |= sequence.loss_mask[i];
        largest = (uint32_t)sequence.tokens[i] > largest ? (uint32_t)sequence.tokens[i] : largest;
    }
    if (marks != 1 || sequence.loss_mask[0])
        return refuse_damage(arrays[MASK].name, err);
    if (largest >= config->model.vocab_size)
        return pt_fail(err, PT_ERR_INPUT,
                       "they hold the token %" PRIu32 ", and the model has %" PRId64
                       ". Prepare them with its tokenizer.",
                       largest, config->model.vocab_size);
    if (sequence.length > config->dataset.seq_length)
        return pt_fail(err, PT_ERR_INPUT,
                       "one has %" PRId64 " tokens, and dataset.seq_length is %" PRId64
                       ". Raise it, or prepare them for that length.",
                       sequence.length, config->dataset.seq_length);
    return PT_OK;
}

/* A batch's memory is planned for one sequence length an example, or for two a pair. */
static pt_status check_example(pt_example example, const pt_config *config, pt_error *err)
{
    bool is_pair = config->dpo.beta > 0;
    int64_t n_positions = 0;
    for (int64_t i = 0; i < example.n_sequences; i++) {
        pt_sequence sequence = pt_example_sequence(&example, i);
        PT_TRY(check_sequence(sequence, config, err));
        n_positions += sequence.length - 1;
    }
    if (is_pair && example.n_sequences != 2)
        return refuse_damage(arrays[EXAMPLES].name, err);
    if (!is_pair && n_positions > config->dataset.seq_length)
        return pt_fail(err, PT_ERR_INPUT,
                       "a pack needs %" PRId64 " positions, and dataset.seq_length is %" PRId64
                       ". Raise it, or pack the rows for that length.",
                       n_positions, config->dataset.seq_length);
    return PT_OK;
}

static pt_status check_kind(const pt_prepared *p, const pt_config *config, pt_error *err)
{
    const char *kind = json_string_value(json_object_get(p->record, "kind"));
    bool are_pairs = kind && strcmp(kind, "pairs") == 0;
    if (are_pairs == (config->dpo.beta > 0))
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT, "%s",
                   are_pairs ? "they are preference pairs. Set dpo.beta to train on them."
                             : "they are no preference pairs, which dpo.beta asks for.");
}

static pt_status read_all(pt_prepared *p, pt_arena *arena, const char *folder,
                          const pt_config *config, pt_error *err)
{
    PT_TRY(read_record(p, pt_arena_printf(arena, "%s/examples.json", folder), err));
    PT_TRY(check_kind(p, config, err));
    PT_TRY(map_arrays(p, arena, folder, err));
    PT_TRY(read_splits(p, err));
    PT_TRY(check_indexes(p, err));
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        for (int64_t row = 0; row < p->examples.splits[split].count; row++)
            PT_TRY(check_example(pt_examples_at(&p->examples, split, row), config, err));
    return PT_OK;
}

pt_status pt_prepared_open(pt_prepared *out, pt_arena *arena, const char *folder,
                           const pt_config *config, pt_error *err)
{
    *out = (pt_prepared){0};
    pt_status status = read_all(out, arena, folder, config, err);
    if (status != PT_OK) {
        pt_error_context(err, "the prepared examples in \"%s\"", folder);
        pt_prepared_close(out);
    }
    return status;
}

void pt_prepared_close(pt_prepared *prepared)
{
    for (int i = 0; i < PT_PREPARED_FILE_COUNT; i++)
        pt_file_unmap(&prepared->files[i]);
    json_decref(prepared->record);
    *prepared = (pt_prepared){0};
}
