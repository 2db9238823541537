/* Parses pipeline_model_parallel_layout. Repeats are counted, never spelt out. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/count.h"
#include "config/pipeline.h"

enum { MAX_CHUNKS = 1 << 16, MAX_STEPS = 1 << 22 };

typedef struct {
    pt_arena *arena;
    pt_chunks chunks;
    bool begun, ended; /* Whether the embedding, and the loss, have been read. */
    int n_steps;
} parser;

static void fail(parser *p, const char *fault)
{
    if (!p->chunks.fault)
        p->chunks.fault = fault;
}

static void add(parser *p, char symbol, int64_t count)
{
    pt_chunks *c = &p->chunks;
    if (!symbol || !strchr("EtL|m", symbol))
        fail(p, isgraph((unsigned char)symbol) ? pt_arena_printf(p->arena, "has a stray %c", symbol)
                                               : "has a character that is none of its symbols");
    else if (count == 0)
        return;
    else if (c->n_depths && (symbol == 't' || symbol == '|'))
        fail(p, "has a multi-token prediction layer (m, mtp) that is not just before the loss, in "
                "the last chunk");
    else if (p->ended || (symbol == 'L' && count > 1))
        fail(p, "goes on after the loss (L), which must end the last chunk");
    else if (!p->begun && symbol != 'E')
        fail(p, "does not start with the embedding (E)");
    else if (symbol == 'E' && (p->begun || count > 1))
        fail(p, "has more than one embedding (E)");
    else if (symbol == '|' && c->n_chunks + count > MAX_CHUNKS)
        fail(p, pt_arena_printf(p->arena, "has over %d chunks", MAX_CHUNKS));
    else if (symbol == 't')
        c->layers[c->n_chunks - 1] += count;
    else if (symbol == 'm')
        c->n_depths += count;
    else if (symbol == '|')
        while (count--)
            *PT_PUSH(p->arena, c->layers, c->n_chunks) = 0;
    p->begun = true;
    p->ended |= symbol == 'L';
}

/* Reads *n, if it follows. */
static int64_t read_repeat(parser *p, const char **at)
{
    if (**at != '*')
        return 1;
    if (!isdigit((unsigned char)*++*at))
        fail(p, "has a * with no number after it");
    int64_t count = 0;
    for (; isdigit((unsigned char)**at); ++*at)
        count = pt_min(10 * count + (**at - '0'), (int64_t)INT32_MAX + 1);
    if (count > INT32_MAX)
        fail(p, "repeats something 2^31 times or more");
    return count;
}

static void read_symbols(parser *p, const char *at, const char *end, bool counted)
{
    p->n_steps += 1 + (int)(end - at);
    if (p->n_steps > MAX_STEPS)
        fail(p, pt_arena_printf(p->arena, "comes to over %d symbols", MAX_STEPS));
    while (at < end && !p->chunks.fault) {
        char symbol = *at++;
        add(p, symbol, read_repeat(p, &at) * counted);
    }
}

static void read_text(parser *p, const char *text)
{
    char *plain = PT_NEW(p->arena, char, strlen(text) + 1);
    for (char *end = plain; *text; text++)
        if (*text != ',' && !isspace((unsigned char)*text))
            *end++ = *text;
    for (const char *at = plain; *at && !p->chunks.fault;) {
        const char *open = at + strcspn(at, "(");
        read_symbols(p, at, open, true);
        if (!*open)
            return;
        const char *close = open + 1 + strcspn(open + 1, "()");
        if (*close != ')' || close[1] != '*') {
            fail(p, *close == '(' ? "has parentheses within parentheses"
                                  : "has a ( that does not end in ) and a count, as (tt|)*2 does");
            return;
        }
        at = close + 1;
        int64_t count = read_repeat(p, &at);
        for (int64_t i = 0; i < pt_max(count, 1) && !p->chunks.fault; i++)
            read_symbols(p, open + 1, close, count > 0);
    }
}

static void read_name(parser *p, const pt_node *name)
{
    static const char *const names[][2] = {
        {"embedding", "E"}, {"decoder", "t"}, {"loss", "L"}, {"mtp", "m"}};
    for (int i = 0; i < PT_LENGTH(names); i++) {
        if (name->kind == PT_SCALAR && strcasecmp(name->text, names[i][0]) == 0) {
            add(p, *names[i][1], 1);
            return;
        }
    }
    fail(p, pt_arena_printf(p->arena, "names %s, which is not embedding, decoder, mtp or loss",
                            pt_tree_text(p->arena, name)));
}

static void read_lists(parser *p, const pt_node *layout)
{
    for (int c = 0; c < layout->count && !p->chunks.fault; c++) {
        const pt_node *chunk = &layout->items[c];
        if (chunk->kind != PT_LIST)
            fail(p, pt_arena_printf(p->arena, "has %s where a chunk's list belongs",
                                    pt_tree_text(p->arena, chunk)));
        if (c > 0)
            add(p, '|', 1);
        for (int i = 0; i < chunk->count && !p->chunks.fault; i++)
            read_name(p, &chunk->items[i]);
    }
}

pt_chunks pt_pipeline_parse_layout(pt_arena *arena, const pt_node *layout)
{
    parser p = {.arena = arena};
    *PT_PUSH(arena, p.chunks.layers, p.chunks.n_chunks) = 0;
    if (layout->kind == PT_LIST)
        read_lists(&p, layout);
    else
        read_text(&p, layout->text);
    if (!p.ended)
        fail(&p, "does not end with the loss (L)");
    return p.chunks;
}
