#include "data/folder_check.h"

#include <fnmatch.h>
#include <string.h>

static const pt_source_part *find_shard(const pt_source *source, const char *pattern)
{
    for (const pt_source_part *p = source->parts; p != source->parts + source->n_parts; p++)
        if (p->format == PT_SHARD_PART && fnmatch(pattern, basename(p->file.path), 0) == 0)
            return p;
    return NULL;
}

/* preprocess_data.py --partitions writes X_0_KEY, X_1_KEY and so on, and then joins them as X_KEY.
 */
static bool is_first_partition(const char *path, const char *merged)
{
    size_t same = 0;
    while (path[same] && path[same] == merged[same])
        same++;
    return same > 0 && strncmp(path + same - 1, "_0_", 3) == 0 &&
           strcmp(path + same + 2, merged + same) == 0;
}

static pt_status check_partitions(const pt_source *source, pt_error *err)
{
    const pt_file_fingerprint *files = source->content.files;
    for (int64_t i = 0; i < source->n_parts; i++) {
        const char *path = source->parts[i].file.path;
        if (source->parts[i].format != PT_PAIR_PART || !strstr(basename(path), "_0_"))
            continue;
        for (int64_t k = 0; k < source->n_parts; k++) {
            bool may_hold_it =
                files[k].start == files[i].start || files[i].n_tokens < PT_FINGERPRINT_START_BYTES;
            if (may_hold_it && files[k].n_tokens >= files[i].n_tokens &&
                is_first_partition(path, source->parts[k].file.path))
                return pt_fail(err, PT_ERR_INPUT,
                               "\"%s\" is the merge of Megatron's partitions, such as \"%s\", so "
                               "\"%s\" holds every document twice. Name only the merged pair, or "
                               "set dataset.allow_data_change=true.",
                               source->parts[k].file.path, path, source->path);
        }
    }
    return PT_OK;
}

pt_status pt_folder_check_source(const pt_source *source, pt_error *err)
{
    if (source->config->dataset.allow_data_change)
        return PT_OK;
    const pt_source_part *held_out = source->is_folder ? find_shard(source, "*_val[._]*") : NULL;
    if (held_out && find_shard(source, "*_train[._]*"))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" would train on llm.c's validation shard \"%s\". Name the training "
                       "shards with a glob, such as FOLDER/*_train*.bin, and that one in "
                       "dataset.blend_per_split; or all of them as FOLDER/*.bin.",
                       source->path, held_out->file.path);
    return check_partitions(source, err);
}
