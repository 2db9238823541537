/* Reads a configuration back from its record, which may be damaged. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"
#include "config/layers.h"
#include "config/record/format.h"
#include "config/record/record.h"
#include "config/schema/fields.h"

static bool read_number(const json_t *member, double *number)
{
    const char *word = json_is_string(member) ? json_string_value(member) : "";
    if (strcmp(word + (*word == '-'), "inf") == 0) {
        *number = *word == '-' ? -INFINITY : INFINITY;
        return true;
    }
    *number = json_number_value(member);
    return json_is_number(member);
}

/* NULL unless it is a text. */
static const char *read_text(pt_arena *arena, const json_t *member)
{
    const json_t *escaped = json_object_get(member, ESCAPED_MEMBER);
    const json_t *string = escaped ? escaped : member;
    const char *from = json_string_value(string);
    if (!from || strlen(from) != json_string_length(string))
        return NULL;
    return escaped ? pt_text_unescape(arena, from) : pt_arena_printf(arena, "%s", from);
}

static bool read_choice(const pt_key *key, const json_t *member, double *choice)
{
    for (int i = 0; i < PT_MAX_CHOICES && json_is_string(member); i++)
        if (key->choices[i] && strcmp(key->choices[i], json_string_value(member)) == 0) {
            *choice = i;
            return true;
        }
    return false;
}

static bool read_choices(const pt_key *key, const json_t *member, pt_value *value)
{
    for (size_t i = 0; i < json_array_size(member); i++) {
        double choice;
        if (!read_choice(key, json_array_get(member, i), &choice))
            return false;
        value->number = (unsigned)value->number | 1u << (int)choice;
        if (value->n_choices++ < PT_MAX_NUMBERS)
            value->numbers[i] = choice;
    }
    return json_is_array(member);
}

static bool read_numbers(const pt_key *key, const json_t *member, pt_value *value)
{
    size_t count = json_array_size(member);
    for (size_t i = 0; i < count; i++)
        if (i == PT_MAX_NUMBERS || !read_number(json_array_get(member, i), &value->numbers[i]) ||
            !pt_range_holds(key->range, value->numbers[i]))
            return false;
    value->number = (double)count;
    return count > 0;
}

static bool read_value(pt_arena *arena, const pt_key *key, const json_t *member, pt_value *value)
{
    *value = (pt_value){.set = true};
    switch (key->type) {
    case PT_FLAG: value->number = json_is_true(member); return json_is_boolean(member);
    case PT_WHOLE:
        return read_number(member, &value->number) && value->number == floor(value->number);
    case PT_REAL: return read_number(member, &value->number);
    case PT_CHOICE: return read_choice(key, member, &value->number);
    case PT_CHOICES: return read_choices(key, member, value);
    case PT_NUMBERS: return read_numbers(key, member, value);
    default: value->text = read_text(arena, member); return value->text != NULL;
    }
}

/* A value that is missing counts as 0, so a size must be there. */
static bool is_in_range(const pt_key *key, double number)
{
    if (key->type != PT_WHOLE && key->type != PT_REAL)
        return true;
    bool fits = key->bytes != 4 || fabs(number) <= (key->type == PT_REAL ? FLT_MAX : 0x1p31 - 1);
    return fits && pt_range_holds(key->resolved_range ? key->resolved_range : key->range, number);
}

static pt_status refuse_member(const json_t *record, const char *name, pt_error *err)
{
    if (!json_object_get(record, name))
        return pt_fail(err, PT_ERR_INPUT, "the recorded configuration lacks %s", name);
    char text[80];
    size_t bytes = json_dumpb(json_object_get(record, name), text, sizeof text, JSON_ENCODE_ANY);
    bool is_short = bytes <= sizeof text;
    return pt_fail(err, PT_ERR_INPUT, "the recorded configuration has an impossible %s%s%.*s", name,
                   is_short ? ": " : "", is_short ? (int)bytes : 0, text);
}

static pt_status read_rows(pt_value *values, pt_arena *arena, const json_t *record, pt_error *err)
{
    for (int i = 0; i < pt_schema_count; i++) {
        const pt_key *key = &pt_schema[i];
        const json_t *member = key->type == PT_SECTION ? NULL : json_object_get(record, key->name);
        bool is_used =
            key->offset != PT_NO_FIELD || (member && pt_key_within(key->name, "imported"));
        if ((member && !read_value(arena, key, member, &values[i])) ||
            (is_used && !is_in_range(key, values[i].number)))
            return refuse_member(record, key->name, err);
    }
    return PT_OK;
}

static bool miscounts(const char *marks, const pt_model_config *model)
{
    return !marks || (int64_t)strlen(marks) != model->num_layers;
}

static pt_status read_layers(pt_model_config *model, pt_arena *arena, const json_t *record,
                             pt_error *err)
{
    pt_layers_text text = {.symbols = read_text(arena, json_object_get(record, LAYERS_MEMBER)),
                           .windowed = read_text(arena, json_object_get(record, WINDOWED_ROW)),
                           .unrotated = read_text(arena, json_object_get(record, UNROTATED_ROW))};
    if (model->window > 0 && miscounts(text.windowed, model))
        return refuse_member(record, WINDOWED_ROW, err);
    if (text.unrotated && miscounts(text.unrotated, model))
        return refuse_member(record, UNROTATED_ROW, err);
    if (!text.symbols || model->num_layers > PT_MAX_LAYERS ||
        !pt_layers_from_text(model, arena, text))
        return refuse_member(record, LAYERS_MEMBER, err);
    return PT_OK;
}

static bool read_chunks(pt_model_config *model, pt_arena *arena, const json_t *member)
{
    int64_t count = (int64_t)json_array_size(member), left = model->num_layers;
    int64_t *layers = PT_NEW(arena, int64_t, count);
    model->chunk_layers = layers;
    for (int64_t c = 0; c < count; c++) {
        layers[c] = json_integer_value(json_array_get(member, c));
        if (!json_is_integer(json_array_get(member, c)) || layers[c] < 0 || layers[c] > left)
            return false;
        left -= layers[c];
    }
    return left == 0 && count == model->pipeline_model_parallel_size *
                                     model->virtual_pipeline_model_parallel_size;
}

static bool read_multiplier(const json_t *group, const char *name, double *number)
{
    return read_number(json_object_get(group, name), number) && pt_range_holds("[0, 1e9]", *number);
}

static bool read_groups(pt_optimizer_config *optimizer, pt_arena *arena, const json_t *member)
{
    pt_param_group *groups = PT_NEW(arena, pt_param_group, json_array_size(member));
    optimizer->param_groups = groups;
    for (size_t i = 0; i < json_array_size(member); i++, optimizer->n_param_groups++) {
        const json_t *group = json_array_get(member, i);
        groups[i].match = read_text(arena, json_object_get(group, "match"));
        if (!groups[i].match || !read_multiplier(group, "lr_mult", &groups[i].lr_mult) ||
            !read_multiplier(group, "wd_mult", &groups[i].wd_mult))
            return false;
    }
    return !member || (json_is_array(member) && json_array_size(member) <= PT_MAX_PARAM_GROUPS);
}

static bool latents_fit(const pt_model_config *model)
{
    const pt_latent_config *c = &model->latent;
    return c->kv_lora_rank > 0 && c->qk_head_dim > 0 && c->qk_pos_emb_head_dim > 0 &&
           c->v_head_dim > 0 && c->qk_head_dim + c->qk_pos_emb_head_dim == model->kv_channels &&
           model->num_query_groups == model->num_attention_heads &&
           !pt_layers_have(model, PT_PLAIN_ATTENTION);
}

static bool experts_fit(const pt_moe_config *moe)
{
    const pt_routing *r = &moe->routing;
    return moe->ffn_hidden_size > 0 && moe->n_experts <= PT_MOST_EXPERTS && r->top_k > 0 &&
           r->top_k <= PT_MOST_CHOICES && r->top_groups > 0 && r->top_groups <= r->n_groups &&
           moe->n_experts % r->n_groups == 0 &&
           r->top_k <= moe->n_experts / r->n_groups * r->top_groups;
}

/* No stricter than the `sizes` rule, and enough that no count of elements or bytes overflows. */
static bool sizes_fit(const pt_model_config *m)
{
    double gated = 1 + m->gated_linear_unit, hidden = (double)m->hidden_size;
    double heads = (double)(m->num_attention_heads + 2 * m->num_query_groups) *
                   (double)pt_max(m->kv_channels, m->latent.v_head_dim);
    double latents =
        (double)(m->latent.q_lora_rank + m->latent.kv_lora_rank + m->latent.qk_pos_emb_head_dim);
    double mlp = gated * (double)m->ffn_hidden_size;
    double experts =
        gated * (double)m->moe.shared_hidden_size +
        (double)m->moe.n_experts * fmax(gated * (double)m->moe.ffn_hidden_size, hidden);
    double columns = (double)m->num_layers * (heads + mlp + experts + fmax(hidden, latents)) +
                     (double)(m->vocab_size + m->max_position_embeddings);
    return fmax(fmax(heads, latents), fmax(mlp, experts)) <= INT32_MAX &&
           columns * fmax(hidden, latents) <= 0x1p52;
}

/* What makes no sense, of values that are each in range; or NULL. */
static const char *contradiction(const pt_config *config)
{
    const pt_model_config *model = &config->model;
    const pt_scheduler_config *s = &config->scheduler;
    if ((int)model->position_embedding_type > PT_NO_POSITIONS ||
        (int)config->optimizer.optimizer > PT_MUON || (int)config->quantised.recipe > PT_NVFP4)
        return "a choice that was never resolved";
    if (model->num_attention_heads % model->num_query_groups)
        return "heads that do not split into their groups";
    if (pt_layers_have(model, PT_LATENT_ATTENTION) && !latents_fit(model))
        return "latent attention whose sizes do not agree";
    if (pt_layers_have(model, PT_EXPERT_MLP) && !experts_fit(&model->moe))
        return "experts whose numbers do not agree";
    if (!sizes_fit(model))
        return "a model that is too large";
    if (model->padding_token >= model->vocab_size)
        return "a padding token beyond the vocabulary";
    if (s->lr_warmup_steps >= s->lr_decay_steps)
        return "a warm-up that outlasts the decay";
    return isnan(config->dataset.split[PT_TRAIN]) ? "a split without weights" : NULL;
}

pt_status pt_record_restore(const pt_config **out, pt_arena *arena, const json_t *record,
                            pt_error *err)
{
    if (!json_is_object(record))
        return pt_fail(err, PT_ERR_INPUT, "the recorded configuration is not an object");
    pt_value *values = pt_settings_defaults(arena);
    PT_TRY(read_rows(values, arena, record, err));
    pt_config *config = pt_fields_fill(arena, values);
    PT_TRY(read_layers(&config->model, arena, record, err));
    if (!read_chunks(&config->model, arena, json_object_get(record, CHUNKS_MEMBER)))
        return refuse_member(record, CHUNKS_MEMBER, err);
    if (!read_groups(&config->optimizer, arena, json_object_get(record, GROUPS_MEMBER)))
        return refuse_member(record, GROUPS_MEMBER, err);
    const char *fault = contradiction(config);
    if (fault)
        return pt_fail(err, PT_ERR_INPUT, "the recorded configuration has %s", fault);
    *out = config;
    return PT_OK;
}
