/* Finds local files for Bridge's Hugging Face sources. A run downloads nothing, and has none of
 * Bridge's adapters from a dataset's own columns to rows. */
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "config/bridge/datasets.h"
#include "config/words.h"

enum { MOST_REPEATS = 1000 };

#define WEIGHTS_KEY "dataset.source_weights"
#define SOURCE_MEMBERS                                                                             \
    "_target_ adapter_kwargs dataset_name load_kwargs path_or_dataset schema_adapter split subset"
#define LOAD_MEMBERS                                                                               \
    "cache_dir data_dir data_files download_mode keep_in_memory num_proc revision token "          \
    "trust_remote_code"

static const char *text_of(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static const char *unknown_member(json_t *object, const char *known)
{
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value)
        if (!pt_words_have(known, name))
            return name;
    return NULL;
}

/* Why local files cannot stand for the source; or NULL. */
static const char *obstacle(pt_settings *s, json_t *source)
{
    const char *name = text_of(source, "dataset_name"), *path = text_of(source, "path_or_dataset");
    const char *adapter = text_of(source, "schema_adapter"), *split = text_of(source, "split");
    const char *member = unknown_member(source, SOURCE_MEMBERS);
    const char *option = unknown_member(json_object_get(source, "load_kwargs"), LOAD_MEMBERS);
    if (member)
        return FORMAT("has the unknown key %s", member);
    if (name || (path && !pt_words_have("json parquet", path) && !pt_file_exists(path)))
        return FORMAT("names %s, which is not on this machine", name ? name : path);
    if (!path)
        return "has no path_or_dataset";
    if (adapter)
        return FORMAT("needs Bridge's schema_adapter %s", adapter);
    if (option)
        return FORMAT("has load_kwargs.%s, which ptrain does not support", option);
    if (json_is_array(json_object_get(source, "subset")))
        return "has a list as its subset";
    return split && strpbrk(split, "[+") ? FORMAT("slices or joins splits, as %s", split) : NULL;
}

/* `named` is a path, a list of paths, or a mapping from splits to either. */
static void add_data_files(pt_settings *s, pt_row_files *files, const char *folder, json_t *named,
                           const char *split)
{
    if (json_is_object(named))
        named = json_object_get(named, split);
    else if (strcmp(split, "train") != 0)
        return;
    for (size_t i = 0; i < (json_is_array(named) ? json_array_size(named) : 1); i++) {
        const char *path =
            json_string_value(json_is_array(named) ? json_array_get(named, i) : named);
        int n_before = files->count;
        if (!path)
            continue;
        path = folder && *path != '/' ? FORMAT("%s/%s", folder, path) : path;
        pt_row_files_add(files, s->arena, path);
        if (files->count == n_before) /* Opening it will say that it is missing. */
            *PT_PUSH(s->arena, files->paths, files->count) = FORMAT("%s", path);
    }
}

static void add_split(pt_settings *s, pt_row_files *files, json_t *source, const char *split)
{
    json_t *options = json_object_get(source, "load_kwargs");
    json_t *named = json_object_get(options, "data_files");
    const char *path = text_of(source, "path_or_dataset"), *subset = text_of(source, "subset");
    const char *within = text_of(options, "data_dir"), *folder = within;
    if (pt_row_files_is_folder(path))
        folder = within || subset ? FORMAT("%s/%s", path, within ? within : subset) : path;
    if (named)
        add_data_files(s, files, folder, named, split);
    else if (folder)
        pt_row_files_add_split(files, s->arena, folder, split);
    else if (strcmp(split, "train") == 0)
        pt_row_files_add(files, s->arena, path);
}

/* Takes the files from `first` on, which are those of source `index`, as often as its weight says.
 */
static void repeat(pt_settings *s, pt_row_files *files, int first, size_t index, size_t n_sources)
{
    json_t *weights = pt_datasets_object(s, WEIGHTS_KEY);
    double weight = weights ? json_number_value(json_array_get(weights, index)) : 1;
    bool is_fit = !weights || (json_array_size(weights) == n_sources && weight >= 1 &&
                               weight <= MOST_REPEATS && weight == floor(weight));
    json_decref(weights);
    if (!is_fit)
        pt_datasets_report(s, "row-options", WEIGHTS_KEY,
                           FORMAT(WEIGHTS_KEY " needs a whole number from 1 to %d for source %zu "
                                              "of %zu",
                                  MOST_REPEATS, index + 1, n_sources),
                           "For a fraction of a source, write those rows to a file of their own.");
    int n_copies = is_fit ? ((int)weight - 1) * (files->count - first) : 0;
    for (int i = 0; i < n_copies; i++) {
        const char *path = files->paths[first + i];
        *PT_PUSH(s->arena, files->paths, files->count) = path;
    }
}

/* Adds one source, or each of a list. A NULL `split` takes the one that the source names. */
static void add_sources(pt_settings *s, pt_row_files *files, const char *key, const char *split)
{
    json_t *all = pt_datasets_object(s, key);
    size_t n_sources = json_is_array(all) ? json_array_size(all) : all != NULL;
    for (size_t i = 0; i < n_sources; i++) {
        json_t *source = json_is_array(all) ? json_array_get(all, i) : all;
        const char *cause = obstacle(s, source), *own = text_of(source, "split");
        int n_before = files->count;
        if (!cause)
            add_split(s, files, source, split ? split : own ? own : "train");
        if (!cause && files->count == n_before)
            cause = FORMAT("has no files of the split %s", own ? own : "train");
        if (!split && strcmp(key, "dataset.source") == 0)
            repeat(s, files, n_before, i, n_sources);
        if (cause && !split)
            pt_datasets_report(s, "hf-dataset", key, FORMAT("%s %s", key, cause),
                               "Set dataset.dataset_root to a folder with training.jsonl, such as "
                               "the one that Bridge has written this source to.");
    }
    json_decref(all);
}

void pt_datasets_find_files(pt_settings *s, pt_row_files files[PT_SPLIT_COUNT])
{
    static const char *const keys[][PT_SPLIT_COUNT] = {
        {"dataset.hf_dataset", "dataset.hf_validation_dataset", "dataset.hf_test_dataset"},
        {"dataset.source", "dataset.validation_source", "dataset.test_source"}};
    const char *const *key = keys[pt_settings_has_section(s, "dataset.source")];
    const bool is_wanted[] = {true, ON("dataset.do_validation"), ON("dataset.do_test")};
    add_sources(s, &files[PT_TRAIN], key[PT_TRAIN], NULL);
    for (pt_split split = PT_VALID; split < PT_SPLIT_COUNT; split++) {
        if (!is_wanted[split])
            continue;
        if (pt_settings_has_section(s, key[split]))
            add_sources(s, &files[split], key[split], NULL);
        else if (split == PT_TEST || !ON("dataset.hf_validation_proportion"))
            add_sources(s, &files[split], key[PT_TRAIN], pt_row_split_names[split]);
    }
    if (pt_settings_turned_on(s, "dataset.dataset_name"))
        pt_datasets_report(s, "hf-dataset", "dataset.dataset_name",
                           "dataset.dataset_name names a dataset that Bridge would download",
                           "Set dataset.dataset_root to the folder that Bridge has written it to.");
}
