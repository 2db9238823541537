#include "checkpoint/foreign/chat_assets.h"

#include <stdlib.h>

#include "base/count.h"
#include "base/json.h"
#include "config/words.h"
#include "data/examples/tokenizer_files.h"

#define SETTINGS "tokenizer_config.json"
#define GENERATION "generation_config.json"

/* The caller owns the result, which is empty if the asset is missing or is no object. */
static json_t *read_object(const pt_assets *assets, pt_arena *arena, const char *path)
{
    const pt_asset *asset = pt_assets_at(assets, arena, path);
    json_t *root =
        asset ? pt_json_parse(asset->data, (size_t)asset->bytes, 0, &(json_error_t){0}) : NULL;
    if (json_is_object(root))
        return root;
    json_decref(root);
    return json_object();
}

static void put_text(pt_assets *assets, pt_arena *arena, const char *path, const char *text)
{
    pt_assets_set(assets, arena, path, text, (int64_t)strlen(text));
}

/* Seventeen digits would turn a temperature of 0.6 into 0.59999999999999998. */
static void put_object(pt_assets *assets, pt_arena *arena, const char *path, const json_t *root)
{
    char *text = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    pt_json_restore_numbers(text);
    put_text(assets, arena, path, pt_arena_printf(arena, "%s\n", text));
    free(text);
}

/* transformers prefers a template's own file to one in the tokenizer's settings. */
static bool is_template(const char *path)
{
    return strstr(path, "chat_template.") == path ||
           strstr(path, "additional_chat_templates/") == path;
}

static bool is_vocabulary(const char *path)
{
    return pt_words_have("tokenizer.json tokenizer.model vocab.json merges.txt added_tokens.json",
                         path);
}

static void remove_assets(pt_assets *assets, pt_arena *arena, bool is_removed(const char *path))
{
    int kept = 0;
    for (int i = 0; i < assets->count; i++) {
        const char *path = pt_asset_path(arena, assets->items[i].name);
        if (!path || !is_removed(path))
            assets->items[kept++] = assets->items[i];
    }
    assets->count = kept;
}

/* A run that saves nothing carries no files, so the base's folder stands in for them. */
static pt_status find_tokenizer(pt_tokenizer *out, const pt_assets *assets, pt_arena *arena,
                                const pt_config *config, pt_error *err)
{
    *out = pt_assets_tokenizer(assets, arena, "the model");
    const char *base = config->checkpoint.pretrained_checkpoint;
    return pt_tokenizer_has_vocabulary(out) || !base
               ? PT_OK
               : pt_tokenizer_of_folder(out, arena, base, err);
}

/* Any tokenizer may have made a folder that was prepared by hand. */
static pt_status check_prepared(const pt_assets *assets, pt_arena *arena, const pt_config *config,
                                const json_t *record, pt_error *err)
{
    pt_tokenizer own;
    PT_TRY(find_tokenizer(&own, assets, arena, config, err));
    if (!pt_tokenizer_has_vocabulary(&own) ||
        pt_tokenizer_compare_sample(json_object_get(record, "vocabulary"), &own, err) == PT_OK)
        return PT_OK;
    pt_error cause = *err;
    return pt_fail(
        err, PT_ERR_INPUT,
        "the tokenizer that prepared \"%s\" is not the model's: %s. Prepare the rows with "
        "the model's, name the other in tokenizer.tokenizer_model, or set "
        "dataset.allow_other_tokenizer=true.",
        config->dataset.dataset_root, cause.message);
}

/* A base model is often tuned with its chat model's tokenizer, which names spare ids differently.
 */
static pt_status adopt_tokenizer(pt_assets *assets, pt_arena *arena, const pt_config *config,
                                 const pt_tokenizer_files *used, pt_error *err)
{
    pt_tokenizer own;
    PT_TRY(find_tokenizer(&own, assets, arena, config, err));
    for (int i = 0; i < used->count; i++) {
        if (strcmp(used->files[i].name, SETTINGS) == 0)
            remove_assets(assets, arena, is_template);
        if (strcmp(used->files[i].name, "tokenizer.json") == 0)
            remove_assets(assets, arena, is_vocabulary);
    }
    for (const pt_named_file *file = used->files; file != used->files + used->count; file++)
        if (strcmp(file->name, "config.json") != 0)
            PT_TRY(pt_assets_set_from(assets, arena, file->name, file->path, err));
    pt_tokenizer adopted = pt_assets_tokenizer(assets, arena, "tokenizer.tokenizer_model");
    if (config->dataset.allow_other_tokenizer || !pt_tokenizer_has_vocabulary(&own) ||
        pt_tokenizer_extends(&adopted, &own) ||
        pt_tokenizer_compare(&adopted, NULL, 0, &own, err) == PT_OK)
        return PT_OK;
    pt_error cause = *err;
    return pt_fail(err, PT_ERR_INPUT,
                   "tokenizer.tokenizer_model is not the model's tokenizer: %s. Remove the key, or "
                   "set dataset.allow_other_tokenizer=true.",
                   cause.message);
}

/* Older libraries read only the copy in the tokenizer's settings. */
static void put_template(pt_assets *assets, pt_arena *arena, const char *template)
{
    remove_assets(assets, arena, is_template);
    put_text(assets, arena, "chat_template.jinja", pt_arena_printf(arena, "%s", template));
    json_t *settings = read_object(assets, arena, SETTINGS);
    json_object_set_new(settings, "chat_template", json_string(template));
    put_object(assets, arena, SETTINGS, settings);
    json_decref(settings);
}

static bool lists(const json_t *ids, const json_t *id)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (json_equal(json_array_get(ids, i), id))
            return true;
    return false;
}

/* A generation_config.json replaces config.json's ids, so a new one starts from them. */
static void put_stops(pt_assets *assets, pt_arena *arena, const json_t *ends)
{
    static const char *const names[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    json_t *generation = read_object(assets, arena, GENERATION);
    json_t *model = read_object(assets, arena, "config.json");
    for (int i = 0; i < PT_LENGTH(names) && !pt_assets_at(assets, arena, GENERATION); i++)
        if (!json_is_null(json_object_get(model, names[i])))
            json_object_set(generation, names[i], json_object_get(model, names[i]));
    json_t *before = json_object_get(generation, "eos_token_id");
    json_t *stops = json_is_array(before)     ? json_copy(before)
                    : json_is_integer(before) ? json_pack("[O]", before)
                                              : json_array();
    size_t n_before = json_array_size(stops);
    for (size_t i = 0; i < json_array_size(ends); i++)
        if (json_is_integer(json_array_get(ends, i)) && !lists(stops, json_array_get(ends, i)))
            json_array_append(stops, json_array_get(ends, i));
    if (json_array_size(stops) > n_before || !pt_assets_at(assets, arena, GENERATION)) {
        json_object_set(generation, "eos_token_id", stops);
        /* With this flag, transformers would rebuild the settings from config.json. */
        json_object_del(generation, "_from_model_config");
        put_object(assets, arena, GENERATION, generation);
    }
    json_decref(stops);
    json_decref(model);
    json_decref(generation);
}

pt_status pt_chat_assets_adopt_grown(pt_assets *assets, pt_arena *arena, const pt_config *config,
                                     pt_error *err)
{
    if (!config->tokenizer.tokenizer_model)
        return PT_OK;
    pt_tokenizer own = pt_assets_tokenizer(assets, arena, "the model"), named;
    PT_TRY(pt_tokenizer_of_folder(&named, arena, config->tokenizer.tokenizer_model, err));
    if (!pt_tokenizer_has_vocabulary(&named) ||
        !(config->dataset.allow_other_tokenizer || pt_tokenizer_extends(&named, &own)))
        return PT_OK;
    pt_tokenizer_files used = pt_tokenizer_files_of(arena, config);
    return adopt_tokenizer(assets, arena, config, &used, err);
}

pt_status pt_chat_assets_update(pt_assets *assets, pt_arena *arena, const pt_config *config,
                                const json_t *record, pt_error *err)
{
    pt_tokenizer_files used = {0};
    const char *named = config->tokenizer.tokenizer_model;
    if (config->dataset.row_request || named)
        used = pt_tokenizer_files_of(arena, config);
    if (used.count && used.place == named)
        PT_TRY(adopt_tokenizer(assets, arena, config, &used, err));
    if (!config->dataset.row_request && !config->dataset.allow_other_tokenizer)
        PT_TRY(check_prepared(assets, arena, config, record, err));
    const char *template = json_string_value(json_object_get(record, "chat_template"));
    bool is_carried = used.count && config->dataset.row_request && !config->tokenizer.chat_template;
    if (template && !is_carried)
        put_template(assets, arena, template);
    const json_t *ends = json_object_get(record, "end_of_turn_ids");
    if (json_array_size(ends))
        put_stops(assets, arena, ends);
    return PT_OK;
}
