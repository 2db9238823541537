#include "config/bridge/saved_run.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "base/json.h"
#include "config/schema/copies.h"
#include "config/words.h"

#define TRACKER "latest_checkpointed_iteration.txt"
#define UPDATE_NAME "%s/iter_%07" PRId64

static const char *within(pt_arena *arena, const char *folder, const char *name)
{
    return pt_arena_printf(arena, "%s/%s", folder, name);
}

static bool is_update(pt_arena *arena, const char *folder)
{
    static const char *const names[] = {".metadata",      "common.pt",  "__0_0.distcp",
                                        "train_state.pt", "mp_rank_00", "mp_rank_00_000"};
    for (int i = 0; i < PT_LENGTH(names); i++)
        if (pt_file_exists(within(arena, folder, names[i])))
            return true;
    return false;
}

/* Returns NULL unless the tracker holds a number or "release". */
static const char *tracked_update(pt_arena *arena, const char *folder)
{
    pt_file_head head;
    if (pt_file_read_head(&head, within(arena, folder, TRACKER), &(pt_error){{0}}) != PT_OK)
        return NULL;
    const char *text = pt_arena_printf(arena, "%.*s", head.count, (const char *)head.data);
    const char *digits = strpbrk(text, "0123456789");
    return digits ? pt_arena_printf(arena, UPDATE_NAME, folder, (int64_t)strtoll(digits, NULL, 10))
           : strstr(text, "release") ? within(arena, folder, "release")
                                     : NULL;
}

/* Without a tracker, a folder that Megatron finished wins over any that it did not. */
static const char *newest_update(pt_arena *arena, const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return NULL;
    int64_t newest[2] = {-1, -1};
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *path = within(arena, folder, entry->d_name);
        if (strncmp(entry->d_name, "iter_", strlen("iter_")) != 0 || !is_update(arena, path))
            continue;
        int64_t *best = &newest[pt_saved_run_fault(arena, path) == NULL];
        *best = pt_max(*best, strtoll(entry->d_name + strlen("iter_"), NULL, 10));
    }
    closedir(listing);
    int64_t chosen = newest[newest[true] >= 0];
    return chosen < 0 ? NULL : pt_arena_printf(arena, UPDATE_NAME, folder, chosen);
}

const char *pt_saved_run_update(pt_arena *arena, const char *folder)
{
    if (!folder || is_update(arena, folder))
        return folder;
    const char *tracked = tracked_update(arena, folder);
    return tracked ? tracked : newest_update(arena, folder);
}

const char *pt_saved_run_fault(pt_arena *arena, const char *update)
{
    if (!pt_file_exists(update))
        return "does not exist, though " TRACKER " names it";
    if (pt_file_exists(within(arena, update, "mp_rank_00")) ||
        pt_file_exists(within(arena, update, "mp_rank_00_000")))
        return "is in Megatron's legacy torch format, and ptrain reads only torch_dist";
    pt_file_head head;
    if (pt_file_read_head(&head, within(arena, update, "metadata.json"), &(pt_error){{0}}) != PT_OK)
        return "has no metadata.json, so it is unfinished or not in the torch_dist format";
    json_t *root = pt_json_parse(head.data, (size_t)head.count, 0, &(json_error_t){0});
    const char *backend = json_string_value(json_object_get(root, "sharded_backend"));
    const char *fault = backend && strcmp(backend, "torch_dist") == 0
                            ? NULL
                            : "is not in the torch_dist format, by its metadata.json";
    json_decref(root);
    return fault;
}

static const char *written_text(pt_settings *s, const char *key)
{
    pt_node *leaf = pt_settings_leaf(s, key);
    if (leaf)
        pt_settings_interpolate(s, leaf);
    return leaf && leaf->kind == PT_SCALAR ? leaf->text : NULL;
}

const char *pt_saved_run_settings(pt_settings *s, bool *continues)
{
    const char *folder = written_text(s, "checkpoint.load");
    const char *update = pt_saved_run_update(s->arena, folder);
    *continues = update && !pt_settings_turned_on(s, "checkpoint.finetune");
    if (!update) {
        folder = written_text(s, "checkpoint.pretrained_checkpoint");
        bool is_imported = folder && pt_file_exists(within(s->arena, folder, "config.json"));
        update = is_imported ? NULL : pt_saved_run_update(s->arena, folder);
    }
    if (!update)
        return NULL;
    const char *step = written_text(s, "checkpoint.ckpt_step");
    const char *asked =
        step ? FORMAT(UPDATE_NAME, folder, (int64_t)strtoll(step, NULL, 10)) : update;
    const char *path = within(s->arena, pt_file_exists(asked) ? asked : update, PT_SAVED_SETTINGS);
    for (int i = 0; i < s->request->n_files; i++)
        if (pt_file_is_same(s->request->files[i], path))
            return NULL;
    return pt_file_exists(path) ? path : NULL;
}

/* The layout and the folders belong to the old cluster. Weights alone need only the model. */
static bool is_taken(const pt_settings *s, const char *key, bool continues)
{
    const pt_key *row = pt_schema_find(key);
    if (row && row->role == PT_ROLE_LAYOUT)
        return continues && strcmp(key, "train.micro_batch_size") == 0;
    if (!continues && strncmp(key, "model.", strlen("model.")) == 0)
        return !pt_words_have(pt_precision_copies[0][1], key + strlen("model."));
    if (!continues)
        return pt_words_have("tokenizer.vocab_size tokenizer.tokenizer_type "
                             "tokenizer.use_tokenizer_vocab_size",
                             key);
    if (pt_key_within(key, "checkpoint"))
        return pt_settings_turned_on(s, "checkpoint.save") &&
               pt_words_have("checkpoint.save_interval checkpoint.save_retain_interval "
                             "checkpoint.most_recent_k checkpoint.async_save",
                             key);
    return strcmp(key, "logger.tensorboard_dir") != 0;
}

/* Each row has keys that the user may write, and the saved ones that would contradict them. */
static const char *const displaced[][2] = {
    {"dataset.data_path dataset.blend dataset.blend_per_split dataset.mock",
     "dataset.data_path dataset.blend dataset.blend_per_split dataset.mock dataset._target_"},
    {"dataset.dataset_root", "dataset"},
    {"model.seq_length", "dataset.seq_length dataset.sequence_length"},
    {"train.train_iters train.train_samples", "train.train_iters train.train_samples"},
    {"train.global_batch_size train.step_batch_size_schedule",
     "train.global_batch_size train.step_batch_size_schedule"},
};

static bool is_displaced(const char *key, const pt_node *written)
{
    if (pt_key_within(key, written->key) || pt_key_within(written->key, key) ||
        (written->is_of_recipe && pt_key_within(key, "mixed_precision")))
        return true;
    for (int i = 0; i < PT_LENGTH(displaced); i++)
        if (written->kind != PT_NULL && pt_words_have(displaced[i][0], written->key) &&
            (pt_words_have(displaced[i][1], key) || pt_key_within(key, displaced[i][1])))
            return true;
    return false;
}

void pt_saved_run_underlay(pt_settings *s, const pt_settings *saved, bool continues)
{
    int n_written = s->n_leaves;
    for (const pt_node *leaf = saved->leaves; leaf < saved->leaves + saved->n_leaves; leaf++) {
        bool takes = s->n_leaves < PT_MAX_KEYS && is_taken(s, leaf->key, continues);
        for (int i = 0; i < n_written && takes; i++)
            takes = !is_displaced(leaf->key, &s->leaves[i]);
        if (!takes)
            continue;
        s->leaves[s->n_leaves] = *leaf;
        s->leaves[s->n_leaves++].source = 0;
    }
}
