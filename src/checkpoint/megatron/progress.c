#include "checkpoint/megatron/progress.h"

#include <math.h>

#include "base/count.h"
#include "base/text.h"

#define COMMON_FILE "common.pt"
#define COMMON_ENTRY "common_state/shard_0_1"
#define BRIDGE_FILE "train_state.pt"

/* The fields of Megatron's scheduler, and the keys that record them here. */
static const char *const schedule_fields[][2] = {
    {"max_lr", "optimizer.lr"},
    {"min_lr", "optimizer.min_lr"},
    {"lr_warmup_steps", "scheduler.lr_warmup_steps"},
    {"lr_decay_steps", "scheduler.lr_decay_steps"},
    {"lr_decay_style", "scheduler.lr_decay_style"},
    {"start_wd", "scheduler.start_weight_decay"},
    {"end_wd", "scheduler.end_weight_decay"},
    {"wd_incr_style", "scheduler.weight_decay_incr_style"},
    {"wd_incr_steps", "scheduler.wd_incr_steps"},
};

/* Megatron-LM's arguments that change the model, and that the tensors' shapes do not reveal. */
static const char *const argument_keys[][2] = {
    {"num_attention_heads", "model.num_attention_heads"},
    {"norm_epsilon", "model.layernorm_epsilon"},
    {"layernorm_epsilon", "model.layernorm_epsilon"},
    {"apply_layernorm_1p", "model.layernorm_zero_centered_gamma"},
    {"layernorm_zero_centered_gamma", "model.layernorm_zero_centered_gamma"},
    {"rotary_base", "model.rotary_base"},
    {"rotary_percent", "model.rotary_percent"},
    {"moe_router_topk", "model.moe_router_topk"},
};

typedef struct {
    pt_progress *out;
    pt_arena arena;
    pt_chunk_reader *reader;
    pt_torch_archive archive;
} loader;

static double number(const loader *s, const pt_py *dict, const char *key, double otherwise)
{
    return pt_torch_number(&s->archive, pt_py_field(dict, key), otherwise);
}

static int64_t count(const loader *s, const pt_py *dict, const char *key, int64_t otherwise)
{
    double found = number(s, dict, key, -1);
    return found >= 0 && found <= 0x1p53 ? (int64_t)found : otherwise;
}

/* `chunk` is NULL for a file that is all one archive. */
static pt_status open_archive(loader *s, const char *name, const pt_torch_chunk *chunk,
                              pt_error *err)
{
    PT_TRY(pt_chunks_open_file(s->reader, name, err));
    const pt_file *file = &s->reader->file;
    pt_status status = pt_torch_open(&s->archive, &s->arena, file, chunk ? chunk->offset_bytes : 0,
                                     chunk ? chunk->bytes : file->bytes, err);
    if (status != PT_OK)
        pt_error_context(err, "\"%s\" is damaged", file->path);
    return status;
}

static void read_schedule(loader *s, json_t *record, const pt_py *scheduler)
{
    for (int i = 0; i < PT_LENGTH(schedule_fields); i++) {
        const pt_py *field = pt_py_field(scheduler, schedule_fields[i][0]);
        const char *text = pt_py_text(&s->arena, field);
        json_t *value =
            text ? json_string(text) : json_real(pt_torch_number(&s->archive, field, NAN));
        if (value)
            json_object_set_new(record, schedule_fields[i][1], value);
    }
}

static const char *compare_arguments(loader *s, const json_t *record, const pt_py *args)
{
    const char *list = NULL;
    for (int i = 0; i < PT_LENGTH(argument_keys); i++) {
        const json_t *ours = json_object_get(record, argument_keys[i][1]);
        double now = json_is_true(ours) ? 1 : json_number_value(ours);
        double then = number(s, args, argument_keys[i][0], now);
        if (ours && (float)then != (float)now)
            list = pt_arena_printf(s->reader->arena, "%s%s%s was %s and is %s", list ? list : "",
                                   list ? ", " : "", argument_keys[i][1], pt_text_exact(then).text,
                                   pt_text_exact(now).text);
    }
    return list;
}

/* With experts, the state is a dictionary of chained optimizers by number, which step together. */
static void read_optimizer(loader *s, const pt_py *state, const pt_scaler_rules *rules)
{
    if (state && state->kind == PT_PY_DICT && state->count && pt_py_count(state->items[0]) == 0)
        state = state->items[1];
    const pt_py *inner = pt_py_field(state, "optimizer");
    inner = inner ? inner : state;
    const pt_py *groups = pt_py_field(inner, "param_groups");
    int64_t step = count(s, pt_py_field(inner, "state"), "common_step", -1);
    for (int i = 0; step < 0 && pt_py_item(groups, i); i++)
        step = count(s, pt_py_item(groups, i), "step", -1);
    s->out->updates_done = step;

    const pt_py *scaler = pt_py_field(state, "grad_scaler");
    double scale = number(s, scaler, "scale", 0);
    s->out->scaler =
        (pt_scaler){.scale = scale > 0 && isfinite(scale) ? scale : rules->initial_scale,
                    .clean_steps = count(s, scaler, "growth_tracker", 0),
                    .hysteresis = count(s, scaler, "hysteresis_tracker", rules->hysteresis)};
}

static pt_status read_progress(loader *s, const char **differences, json_t *record,
                               const pt_torch_index *index, const pt_config *config, pt_error *err)
{
    const pt_torch_entry *entry = pt_torch_index_find(index, COMMON_ENTRY);
    const pt_torch_chunk *chunk = entry && entry->n_chunks ? entry->chunks : NULL;
    PT_TRY(open_archive(s, chunk ? chunk->file : COMMON_FILE, chunk, err));
    const pt_py *common = chunk ? pt_py_item(s->archive.root, 0) : s->archive.root;
    const pt_py *scheduler = pt_py_field(common, "opt_param_scheduler");
    const pt_py *args = pt_py_field(common, "args");
    pt_progress *p = s->out;
    *p = (pt_progress){.iteration = count(s, common, "iteration", 0),
                       .consumed_samples = count(s, args, "consumed_train_samples", -1),
                       .scheduled_samples = count(s, scheduler, "num_steps", -1)};
    *differences = compare_arguments(s, record, args);
    read_schedule(s, record, scheduler);
    read_optimizer(s, pt_py_field(common, "optimizer"), &config->optimizer.scaler);
    if (pt_file_exists(pt_arena_printf(&s->arena, "%s/" BRIDGE_FILE, s->reader->folder))) {
        PT_TRY(open_archive(s, BRIDGE_FILE, NULL, err));
        p->iteration = count(s, s->archive.root, "step", p->iteration);
        p->consumed_samples =
            count(s, s->archive.root, "consumed_train_samples", p->consumed_samples);
    }

    /* A checkpoint of Megatron Core alone counts nothing but updates. */
    double by_batch = (double)p->iteration * (double)config->train.global_batch_size;
    if (p->consumed_samples < 0)
        p->consumed_samples =
            p->scheduled_samples < 0 ? (int64_t)fmin(by_batch, 0x1p53) : p->scheduled_samples;
    p->scheduled_samples = p->scheduled_samples < 0 ? p->consumed_samples : p->scheduled_samples;
    p->updates_done = p->updates_done < 0 ? p->iteration : p->updates_done;
    return PT_OK;
}

pt_status pt_megatron_progress(pt_progress *out, const char **differences, json_t *record,
                               pt_chunk_reader *reader, const pt_torch_index *index,
                               const pt_config *config, pt_error *err)
{
    loader s = {.out = out, .reader = reader};
    pt_status status = read_progress(&s, differences, record, index, config, err);
    pt_arena_free(&s.arena);
    return status;
}
