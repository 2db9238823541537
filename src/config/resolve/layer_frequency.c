/* Parses the keys that mark some of the layers, such as moe_layer_freq. Sums and products of
 * lists mean what they do in Python. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "config/layers.h"
#include "config/yaml/scalar.h"

enum { MAX_DEPTH = 32 };

typedef struct {
    const char *at, *fault;
    char *list;
    int length;
    int n_added; /* Includes items that a product with 0 removed, so it bounds the work. */
} parser;

static void fail(parser *p, const char *fault)
{
    if (!p->fault)
        p->fault = fault;
}

static void add(parser *p, char symbol)
{
    if (symbol != '0' && symbol != '1')
        fail(p, "lists something other than 0 and 1");
    else if (p->n_added++ == PT_MAX_LAYERS)
        fail(p, "lists over 2^21 layers");
    if (!p->fault)
        p->list[p->length++] = symbol;
}

static char peek(parser *p)
{
    while (isspace((unsigned char)*p->at))
        p->at++;
    return *p->at;
}

static bool takes(parser *p, char symbol)
{
    bool found = !p->fault && peek(p) == symbol;
    p->at += found;
    return found;
}

static void expect(parser *p, bool holds)
{
    if (!holds)
        fail(p, "is not a whole number from 1, a list, or a sum of repeated lists");
}

static int64_t read_count(parser *p)
{
    expect(p, isdigit((unsigned char)peek(p)));
    int64_t count = 0;
    for (; isdigit((unsigned char)*p->at); p->at++)
        count = pt_min(10 * count + (*p->at - '0'), PT_MAX_LAYERS + 1);
    return count;
}

static void read_list(parser *p)
{
    expect(p, takes(p, '['));
    while (!p->fault && !takes(p, ']')) {
        add(p, (char)('0' + pt_min(read_count(p), 2)));
        expect(p, takes(p, ',') || peek(p) == ']');
    }
}

static void repeat(parser *p, int start, int64_t count)
{
    int64_t end = start + count * (p->length - start);
    for (int from = start; p->length < end && !p->fault; from++)
        add(p, p->list[from]);
    p->length = (int)pt_min(p->length, end);
}

static void read_sum(parser *p, int depth)
{
    expect(p, depth < MAX_DEPTH);
    do {
        int start = p->length;
        int64_t count = 1;
        if (isdigit((unsigned char)peek(p))) {
            count = read_count(p);
            expect(p, takes(p, '*'));
        }
        if (takes(p, '(')) {
            read_sum(p, depth + 1);
            expect(p, takes(p, ')'));
        } else {
            read_list(p);
        }
        repeat(p, start, count);
        while (takes(p, '*'))
            repeat(p, start, read_count(p));
    } while (takes(p, '+'));
}

const char *pt_layers_read_frequency(pt_settings *s, const char *key, pt_period_meaning meaning,
                                     int n_layers, const char *rule, const char *fix)
{
    pt_value *value = pt_settings_at(s, key);
    pt_node fallback = {.kind = PT_SCALAR, .text = value->text};
    const pt_node *frequency = value->written ? value->written : &fallback;
    parser p = {.at = frequency->text, .list = PT_NEW(s->arena, char, PT_MAX_LAYERS + 1)};
    double period = 0;
    if (frequency->kind == PT_LIST) {
        for (int i = 0; i < frequency->count; i++) {
            const pt_node *item = &frequency->items[i];
            bool flag = false,
                 is_flag = item->kind == PT_SCALAR && pt_scalar_flag(item->text, &flag);
            add(&p, *(!is_flag ? "?" : flag ? "1" : "0"));
        }
    } else if (pt_scalar_number(frequency->text, &period)) {
        expect(&p, period >= 1 && fmod(period, 1) == 0);
        for (int i = 0; i < n_layers; i++) {
            bool is_nth = fmod(i + (meaning != PT_FIRST_OF_EACH_N), period) == 0;
            add(&p, is_nth != (meaning == PT_ALL_BUT_LAST_OF_N) ? '1' : '0');
        }
    } else {
        read_sum(&p, 0);
        expect(&p, !peek(&p));
    }
    p.list[p.length] = '\0';
    if (p.length != n_layers)
        fail(&p, FORMAT("lists %d layers, but the model has %d", p.length, n_layers));
    if (!p.fault)
        return p.list;
    value->in_doubt = true;
    pt_settings_report(s, rule, FORMAT("%s model.num_layers", key), NULL,
                       FORMAT("%s %s", key, p.fault), fix);
    return NULL;
}
