#include "checkpoint/adapters/average.h"

#include "base/count.h"
#include "config/record/record.h"

static pt_status check_same_model(pt_arena *arena, const pt_reader *a, const pt_reader *b,
                                  pt_error *err)
{
    if (pt_file_is_same(a->folder, b->folder))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is named twice, and would count double in the average", b->folder);
    const pt_config *first, *second;
    PT_TRY(pt_merged_config(&first, arena, a->config, err));
    PT_TRY(pt_merged_config(&second, arena, b->config, err));
    int count = 0;
    const pt_change *changes = pt_record_changes(arena, first, second, &count);
    for (const pt_change *c = changes; c != changes + count; c++)
        if (c->kind >= PT_POSITIONS_CHANGE)
            return pt_fail(err, PT_ERR_INPUT,
                           "only checkpoints of one model can be averaged, but %s is %s in \"%s\" "
                           "and %s in \"%s\"",
                           c->key, c->before, a->folder, c->now, b->folder);
    return PT_OK;
}

/* A run knows only what it began from, so more distant relatives look unrelated. Megatron's runs
 * have no id, and get the benefit of the doubt. */
static bool are_related(const pt_run_identity *a, const pt_run_identity *b)
{
    const uint64_t x[] = {a->id, a->former_id, a->load.id, a->base.id};
    const uint64_t y[] = {b->id, b->former_id, b->load.id, b->base.id};
    bool found = !a->id || !b->id || (a->load.place && a->load.place == b->load.place);
    for (int i = 0; i < PT_LENGTH(x); i++)
        for (int k = 0; k < PT_LENGTH(y); k++)
            found |= x[i] && x[i] == y[k];
    return found;
}

static pt_status open_term(pt_merged **out, pt_reader *reader, const char *base_path, pt_error *err)
{
    pt_status status = pt_merged_open(out, reader, base_path, err);
    if (status != PT_OK) {
        pt_error cause = *err;
        return pt_fail(err, status, "%s\nName the base's folder with --base.", cause.message);
    }
    return reader->manifest.frozen.path ? pt_base_verify(pt_merged_base(*out), reader, err) : PT_OK;
}

pt_status pt_average_open(pt_average *out, pt_reader *readers, int count, const char *base_path,
                          pt_error *err)
{
    *out = (pt_average){0};
    for (int i = 1; i < count; i++) {
        for (int earlier = 0; earlier < i; earlier++)
            PT_TRY(check_same_model(&out->arena, &readers[earlier], &readers[i], err));
        if (!are_related(&readers->manifest.run, &readers[i].manifest.run))
            fprintf(stderr,
                    "ptrain: warning: \"%s\" and \"%s\" are not known to have a common ancestor. "
                    "An average of unrelated runs is noise\n",
                    readers->folder, readers[i].folder);
    }
    out->terms = PT_NEW(&out->arena, pt_merged *, count);
    out->count = count;
    for (int i = 0; i < count; i++)
        PT_TRY(open_term(&out->terms[i], &readers[i], base_path, err));
    return PT_OK;
}

void pt_average_close(pt_average *average)
{
    for (int i = 0; i < average->count; i++)
        pt_merged_close(average->terms[i]);
    pt_arena_free(&average->arena);
}

pt_status pt_average_read(pt_average *a, const pt_tensor *tensor, pt_box box, float *values,
                          pt_error *err)
{
    if (a->count == 1)
        return pt_merged_read(a->terms[0], tensor, box, values, err);
    int64_t count = box.rows * box.cols;
    if (count > a->capacity) {
        a->capacity = pt_max(count, 2 * a->capacity);
        a->sums = PT_NEW(&a->arena, double, a->capacity);
    }
    for (int term = 0; term < a->count; term++) {
        PT_TRY(pt_merged_read(a->terms[term], tensor, box, values, err));
        for (int64_t i = 0; i < count; i++)
            a->sums[i] = term ? a->sums[i] + values[i] : values[i];
    }
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(a->sums[i] / a->count);
    return PT_OK;
}
