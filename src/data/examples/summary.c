#include "data/examples/summary.h"

#include <string.h>

#include "base/text.h"
#include "config/row_files.h"

/* A long piece of the example shows only its two ends, and a long example only its first pieces. */
enum { END_BYTES = 150, MOST_PIECES = 8, MOST_SEQUENCES = 2 };

static const char *counted(pt_arena *arena, int64_t count, const char *noun)
{
    return pt_arena_printf(arena, "%s %s%s", pt_text_count(count).text, noun,
                           count == 1 ? "" : "s");
}

static const char *describe_split(pt_arena *arena, const pt_prepared *p, const pt_config *config,
                                  pt_split split)
{
    static const char *const names[] = {"training", "validation", "test"};
    const char *kind = json_string_value(json_object_get(p->record, "kind"));
    const char *noun = config->dpo.beta > 0                 ? "pair"
                       : kind && strcmp(kind, "packs") == 0 ? "pack"
                                                            : "example";
    const char *examples = counted(arena, p->examples.splits[split].count, noun);
    json_int_t rows, tokens, targets, cut_rows, cut_tokens, dropped;
    if (json_unpack(p->record, "{s{s{sI sI sI sI sI sI}}}", "splits", pt_row_split_names[split],
                    "rows", &rows, "tokens", &tokens, "targets", &targets, "cut_rows", &cut_rows,
                    "cut_tokens", &cut_tokens, "dropped_rows", &dropped))
        return pt_arena_printf(arena, "%s: %s%s", names[split], examples,
                               p->record ? "" : " of mock data");
    return pt_arena_printf(arena, "%s: %s from %s, with %s and %s; %s cut by %s, %s dropped",
                           names[split], examples, counted(arena, rows, "row"),
                           counted(arena, tokens, "token"), counted(arena, targets, "target"),
                           counted(arena, cut_rows, "row"), counted(arena, cut_tokens, "token"),
                           pt_text_count(dropped).text);
}

static const char *shortened(pt_arena *arena, const char *text)
{
    size_t head = END_BYTES, tail = strlen(text);
    if (tail <= 3 * END_BYTES)
        return text;
    for (tail -= END_BYTES; (text[tail] & 0xc0) == 0x80;) /* UTF-8 continuation. */
        tail++;
    while (head && (text[head] & 0xc0) == 0x80)
        head--;
    return pt_arena_printf(arena, "%.*s … %s", (int)head, text, text + tail);
}

static const char *in_one_line(pt_arena *arena, const char *text)
{
    char *rest = pt_arena_printf(arena, "%s", shortened(arena, text ? text : ""));
    const char *line = pt_text_visible(arena, strsep(&rest, "\n"));
    while (rest)
        line = pt_arena_printf(arena, "%s\\n%s", line, pt_text_visible(arena, strsep(&rest, "\n")));
    return line;
}

/* Each piece has a line with a label, so no text within it can pass for a mark. */
static void show_sequence(pt_lines *out, pt_arena *arena, const json_t *pieces, const char *title)
{
    *PT_PUSH(arena, out->lines, out->count) = title;
    for (size_t i = 0; i < json_array_size(pieces) && i < MOST_PIECES; i++) {
        const json_t *piece = json_array_get(pieces, i);
        *PT_PUSH(arena, out->lines, out->count) =
            pt_arena_printf(arena, "  %s | %s",
                            json_is_true(json_object_get(piece, "target")) ? "target " : "context",
                            in_one_line(arena, json_string_value(json_object_get(piece, "text"))));
    }
    if (json_array_size(pieces) > MOST_PIECES)
        *PT_PUSH(arena, out->lines, out->count) = "  and so on";
}

pt_lines pt_summary_of_examples(pt_arena *arena, const pt_prepared *prepared,
                                const pt_config *config)
{
    static const char *const titles[][MOST_SEQUENCES] = {
        {"the first example:"}, {"the first pair, as chosen:", "and as rejected:"}};
    pt_lines out = {0};
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        if (config->dataset.split[split] > 0)
            *PT_PUSH(arena, out.lines, out.count) = describe_split(arena, prepared, config, split);
    if (config->dataset.row_request)
        *PT_PUSH(arena, out.lines, out.count) = pt_arena_printf(
            arena, "prepared in \"%s\"", pt_text_visible(arena, config->dataset.prepared));
    const json_t *shown = json_object_get(prepared->record, "shown");
    const char *const *title = titles[config->dpo.beta > 0];
    for (size_t i = 0; i < MOST_SEQUENCES && title[i] && i < json_array_size(shown); i++)
        show_sequence(&out, arena, json_array_get(shown, i), title[i]);
    return out;
}

const char *pt_summary_of_warnings(pt_arena *arena, const pt_prepared *prepared)
{
    const json_t *warnings = json_object_get(prepared->record, "warnings");
    const char *all = NULL;
    for (size_t i = 0; i < json_array_size(warnings) && i < MOST_PIECES; i++) {
        const char *text = json_string_value(json_array_get(warnings, i));
        all = pt_arena_printf(arena, "%s%s%s", all ? all : "", all ? " " : "",
                              pt_text_visible(arena, text ? text : ""));
    }
    return all;
}
