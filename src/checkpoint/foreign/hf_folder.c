#include "checkpoint/foreign/hf_folder.h"

#include "base/count.h"
#include "base/file.h"
#include "base/json.h"

bool pt_hf_folder_contains(pt_arena *arena, const char *name)
{
    return name[0] && name[0] != '/' && !strstr(pt_arena_printf(arena, "/%s/", name), "/../");
}

/* Gathers the shards' names as the keys of `shards`. */
static pt_status name_shards(json_t *shards, pt_arena *arena, const json_t *index, const char *path,
                             pt_error *err)
{
    json_t *weight_map = json_object_get(index, "weight_map"), *value;
    if (json_object_size(weight_map) == 0)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" has no \"weight_map\" of tensors to files", path);
    const char *tensor;
    json_object_foreach (weight_map, tensor, value) {
        const char *name = json_is_string(value) ? json_string_value(value) : "";
        if (!pt_hf_folder_contains(arena, name))
            return pt_fail(err, PT_ERR_INPUT,
                           "\"%s\" puts tensor \"%s\" in \"%s\", which is not the name of a file "
                           "inside the folder",
                           path, tensor, name);
        json_object_set_new(shards, name, json_null());
    }
    return PT_OK;
}

static pt_status load_index(json_t **index, const char *path, pt_error *err)
{
    pt_mapping text;
    PT_TRY(pt_file_map(&text, path, err));
    json_error_t fault;
    *index = pt_json_parse(text.data, (size_t)text.bytes, JSON_REJECT_DUPLICATES, &fault);
    pt_file_unmap(&text);
    if (!*index)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\", line %d: %s", path, fault.line, fault.text);
    return PT_OK;
}

static pt_status list_shards(pt_stored_tensors *list, pt_arena *arena, const char *folder,
                             const char *index_path, pt_error *err)
{
    json_t *index;
    PT_TRY(load_index(&index, index_path, err));
    json_t *shards = json_object();
    pt_status status = name_shards(shards, arena, index, index_path, err);
    for (void *shard = json_object_iter(shards); shard && status == PT_OK;
         shard = json_object_iter_next(shards, shard)) {
        const char *path = pt_arena_printf(arena, "%s/%s", folder, json_object_iter_key(shard));
        status = pt_safetensors_list(list, arena, path, err);
    }
    json_decref(shards);
    json_decref(index);
    return status;
}

pt_status pt_hf_folder_list(pt_stored_tensors *list, pt_arena *arena, const char *folder,
                            pt_error *err)
{
    const char *single = pt_arena_printf(arena, "%s/model.safetensors", folder);
    const char *index = pt_arena_printf(arena, "%s.index.json", single);
    /* transformers also prefers the single file to an index. */
    if (pt_file_exists(single))
        return pt_safetensors_list(list, arena, single, err);
    if (pt_file_exists(index))
        return list_shards(list, arena, folder, index, err);

    static const char *const pickles[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
    for (int i = 0; i < PT_LENGTH(pickles); i++)
        if (pt_file_exists(pt_arena_printf(arena, "%s/%s", folder, pickles[i])))
            return pt_fail(err, PT_ERR_INPUT,
                           "\"%s\" has %s, but only safetensors files can be read. Convert it with "
                           "transformers: AutoModelForCausalLM.from_pretrained(\"%s\")"
                           ".save_pretrained(\"NEW_FOLDER\")",
                           folder, pickles[i], folder);
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" has neither model.safetensors nor model.safetensors.index.json. "
                   "Download the model's weights into it. " PT_HF_SEEDED_ADVICE,
                   folder);
}
