/* Reads a configuration back from its record, which may be damaged. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"
#include "config/layers.h"
#include "config/record/format.h"
#include "config/record/record.h"
#include "config/rules/walk.h"
#include "config/schema/fields.h"
#include "families/registry.h"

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

/* Returns NULL unless the member is a text. */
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

/* A missing value counts as 0, so a record that lacks a size is refused. */
static bool is_in_range(const pt_key *key, double number)
{
    if (key->n_resolved_choices)
        return number < key->n_resolved_choices;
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
        if (member && !read_value(arena, key, member, &values[i]))
            return refuse_member(record, key->name, err);
        bool is_used =
            key->offset != PT_NO_FIELD || (member && pt_key_within(key->name, "imported"));
        /* A derived value is 0 in a model without the feature that it describes. */
        bool may_be_absent = !key->help && key->needs && values[i].number == 0;
        if (is_used && !may_be_absent && !is_in_range(key, values[i].number))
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

/* Now that the layers are known, the values that they need may not be 0. */
static pt_status check_needed_rows(const pt_config *config, const json_t *record, pt_error *err)
{
    unsigned features = pt_record_features(config);
    for (const pt_key *key = pt_schema; key < pt_schema + pt_schema_count; key++)
        if (key->needs && key->offset != PT_NO_FIELD && !(key->needs & ~features) &&
            !is_in_range(key, config->values[key - pt_schema].number))
            return refuse_member(record, key->name, err);
    return PT_OK;
}

/* Resolving makes these true of every configuration, so no rule states them. */
static const char *broken_invariant(const pt_config *config)
{
    const pt_model_config *m = &config->model;
    if (pt_layers_have(m, PT_LATENT_ATTENTION) &&
        (m->latent.qk_head_dim + m->latent.qk_pos_emb_head_dim != m->kv_channels ||
         m->num_query_groups != m->num_attention_heads || pt_layers_have(m, PT_PLAIN_ATTENTION)))
        return "the sizes of latent attention do not agree";
    if (pt_layers_have(m, PT_MAMBA) &&
        (!m->mamba_num_heads || m->mamba_num_heads % m->mamba_num_groups))
        return "Mamba's heads do not split into its groups";
    if (pt_layers_have(m, PT_DELTA_NET) && m->linear_num_value_heads % m->linear_num_key_heads)
        return "the delta nets' value heads do not split over their key heads";
    if (m->family && !pt_family_find(m->family))
        return "this version does not know its model.family";
    if (m->padding_token >= m->vocab_size)
        return "the padding token lies beyond the vocabulary";
    if (config->scheduler.lr_warmup_steps >= config->scheduler.lr_decay_steps)
        return "the warm-up outlasts the decay";
    return NULL;
}

static const char *broken_rule(pt_arena *arena, pt_value *values)
{
    pt_settings *s = &(pt_settings){.arena = arena, .values = values};
    /* The rules on sizes read this count, which is not recorded. Each layer has at least one. */
    *pt_settings_at(s, "sublayers") = *pt_settings_at(s, "model.num_layers");
    return pt_rules_check_record(s);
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
    PT_TRY(check_needed_rows(config, record, err));
    const char *fault = broken_rule(arena, values);
    fault = fault ? fault : broken_invariant(config);
    if (fault)
        return pt_fail(err, PT_ERR_INPUT, "the recorded configuration is impossible: %s", fault);
    *out = config;
    return PT_OK;
}
