/* What follows from the sources of data: the splits that have any, and what the rules say of their
 * paths. Files go by their names here, since `validate` reads no data. */
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "config/blend.h"
#include "config/resolve/formulas.h"

enum { MOST_NAMED = 8 };

/* Adds the path to a derived list, whose number is its length. */
static void note(pt_settings *s, const char *key, const char *path)
{
    pt_value *list = pt_settings_at(s, key);
    if (list->number++ <= MOST_NAMED)
        list->text = FORMAT("%s%s%s", list->set ? list->text : "", list->set ? ", " : "",
                            list->number > MOST_NAMED ? "and more" : path);
    list->set = true;
}

static bool is_json_lines(const char *path)
{
    return pt_file_has_suffix(path, ".jsonl") || pt_file_has_suffix(path, ".ndjson");
}

static void inspect(pt_settings *s, const char *path)
{
    int64_t count = 0;
    const char **found = pt_blend_expand(s->arena, path, &count);
    bool is_broken_link = pt_file_exists(path) && access(path, F_OK) != 0;
    if (!count || is_broken_link)
        note(s, "unseen_data", path);
    bool has_json = !count && is_json_lines(path), has_tokens = false;
    for (int64_t i = 0; i < count && !has_tokens; i++) {
        int64_t n_inside = 0;
        pt_blend_expand(s->arena, FORMAT("%s/*.bin", found[i]), &n_inside);
        has_json |= is_json_lines(found[i]);
        has_tokens = pt_blend_names_tokens(found[i]) || n_inside > 0;
    }
    if (has_json)
        note(s, "json_data", path);
    if (count && !has_tokens)
        note(s, "text_data", path);
}

static void inspect_all(pt_settings *s, pt_blend blend)
{
    for (int i = 0; i < blend.count; i++)
        inspect(s, blend.items[i].path);
}

void pt_settings_resolve_sources(pt_settings *s)
{
    OVERWRITE("dataset.mock", ON("dataset.mock") && !IS_SET("dataset.data_path"),
              "dataset.data_path");
    OVERWRITE("dataset.mock", ON("dataset.mock") && !IS_SET("dataset.blend_per_split"),
              "dataset.blend_per_split");
    DERIVE("dataset.has_pad_id", IS_SET("dataset.pad_id"));
    inspect_all(s, pt_blend_read(s->arena, pt_settings_at(s, "dataset.data_path")->text));

    const pt_value *per_split = pt_settings_at(s, "dataset.blend_per_split");
    pt_value *shares = pt_settings_at(s, "dataset.split");
    shares->in_doubt |= per_split->in_doubt;
    for (pt_split split = PT_TRAIN; per_split->set && split < PT_SPLIT_COUNT; split++) {
        pt_blend blend = pt_blend_read_split(s->arena, per_split->text, split);
        inspect_all(s, blend);
        shares->numbers[split] = blend.count > 0;
        shares->number = PT_SPLIT_COUNT;
        shares->text = "that dataset.blend_per_split makes";
    }
}
