/* Writes the record of a configuration. */
#include "config/record/record.h"

#include <math.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"
#include "config/layers.h"
#include "config/record/format.h"
#include "config/schema/fields.h"

static json_t *number_record(double number)
{
    if (isinf(number))
        return json_string(number > 0 ? "inf" : "-inf");
    bool is_whole = number == floor(number) && fabs(number) <= 0x1p53;
    return is_whole ? json_integer((json_int_t)number) : json_real(number);
}

static json_t *text_record(pt_arena *arena, const char *text)
{
    json_t *valid = json_string(text);
    return valid ? valid : json_pack("{ss}", ESCAPED_MEMBER, pt_text_escape(arena, text, ""));
}

/* A short list keeps its order, which pairs each balancing loss with its coefficient. */
static json_t *choices_record(const pt_key *key, const pt_value *value)
{
    json_t *list = json_array();
    bool is_listed = value->n_choices > 0 && value->n_choices <= PT_MAX_NUMBERS;
    for (int i = 0; i < (is_listed ? value->n_choices : PT_MAX_CHOICES); i++) {
        int choice = is_listed ? (int)value->numbers[i] : i;
        if ((unsigned)value->number >> choice & 1)
            json_array_append_new(list, json_string(key->choices[choice]));
    }
    return list;
}

static json_t *numbers_record(const pt_value *value)
{
    json_t *list = json_array();
    for (int i = 0; i < (int)value->number; i++)
        json_array_append_new(list, number_record(value->numbers[i]));
    return list;
}

static json_t *value_record(pt_arena *arena, const pt_key *key, const pt_value *value)
{
    switch (key->type) {
    case PT_FLAG: return json_boolean(value->number != 0);
    case PT_WHOLE:
    case PT_REAL: return number_record(value->number);
    case PT_CHOICE: return json_string(key->choices[(int)value->number]);
    case PT_CHOICES: return choices_record(key, value);
    case PT_NUMBERS: return numbers_record(value);
    default: return text_record(arena, value->text);
    }
}

/* Sections are never set, so no record has env_vars, which may hold secrets. */
static bool is_recorded(const pt_key *key, const pt_value *value)
{
    if (!value->set || (key->type == PT_CHOICE && !key->choices[(int)value->number]))
        return false;
    return !key->alias_of && key->role != PT_ROLE_INTERMEDIATE;
}

/* The descriptors overrule the rows of marks, since a miniature keeps only some of the layers. */
static void record_layers(json_t *record, pt_arena *arena, const pt_model_config *model)
{
    pt_layers_text text = pt_layers_to_text(arena, model);
    const char *const members[][2] = {{WINDOWED_ROW, text.windowed},
                                      {UNROTATED_ROW, text.unrotated},
                                      {LAYERS_MEMBER, text.symbols}};
    for (int i = 0; i < PT_LENGTH(members); i++)
        if (members[i][1])
            json_object_set_new(record, members[i][0], json_string(members[i][1]));
        else
            json_object_del(record, members[i][0]);
}

static json_t *chunks_record(const pt_model_config *model)
{
    json_t *list = json_array();
    for (int64_t c = 0;
         c < model->pipeline_model_parallel_size * model->virtual_pipeline_model_parallel_size; c++)
        json_array_append_new(list, json_integer(model->chunk_layers[c]));
    return list;
}

static json_t *groups_record(pt_arena *arena, const pt_optimizer_config *optimizer)
{
    json_t *list = json_array();
    for (int i = 0; i < optimizer->n_param_groups; i++) {
        const pt_param_group *group = &optimizer->param_groups[i];
        json_array_append_new(list, json_pack("{sososo}", "match", text_record(arena, group->match),
                                              "lr_mult", number_record(group->lr_mult), "wd_mult",
                                              number_record(group->wd_mult)));
    }
    return list;
}

json_t *pt_record_of(const pt_config *config)
{
    pt_arena arena = {0};
    json_t *record = json_object();
    for (const pt_key *key = pt_schema; key < pt_schema + pt_schema_count; key++) {
        pt_value value = pt_fields_read(config, key);
        if (is_recorded(key, &value))
            json_object_set_new(record, key->name, value_record(&arena, key, &value));
    }
    record_layers(record, &arena, &config->model);
    json_object_set_new(record, CHUNKS_MEMBER, chunks_record(&config->model));
    if (config->optimizer.n_param_groups)
        json_object_set_new(record, GROUPS_MEMBER, groups_record(&arena, &config->optimizer));
    pt_arena_free(&arena);
    return record;
}

bool pt_record_is_written(const pt_config *config, const char *key)
{
    for (const pt_key *row = pt_schema; row < pt_schema + pt_schema_count; row++) {
        const pt_value *value = &config->values[row - pt_schema];
        if (strcmp(row->alias_of ? row->alias_of : row->name, key) == 0 &&
            (value->written || value->is_cleared))
            return true;
    }
    return false;
}
