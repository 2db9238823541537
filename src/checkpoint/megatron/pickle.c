#include "checkpoint/megatron/pickle.h"

#include <math.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"

enum { SLAB_VALUES = 256, MOST_MARKS = 1000, MOST_FIELDS = 4096, MOST_NAME_BYTES = 1024 };

/* The opcodes, by their names in Python's pickletools. */
/* clang-format off */
enum {
    MARK = '(', STOP = '.', POP = '0', POP_MARK = '1', BINBYTES = 'B', SHORT_BINBYTES = 'C',
    BINFLOAT = 'G', BININT = 'J', BININT1 = 'K', BININT2 = 'M', NONE = 'N', BINPERSID = 'Q',
    REDUCE = 'R', BINUNICODE = 'X', EMPTY_LIST = ']', APPEND = 'a', BUILD = 'b', GLOBAL = 'c',
    APPENDS = 'e', BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r', SETITEM = 's',
    TUPLE = 't', SETITEMS = 'u', EMPTY_TUPLE = ')', EMPTY_DICT = '}', PROTO = 0x80, NEWOBJ, TUPLE1 = 0x85,
    TUPLE2, TUPLE3, NEWTRUE, NEWFALSE, LONG1, SHORT_BINUNICODE = 0x8c, EMPTY_SET = 0x8f, ADDITEMS,
    FROZENSET, NEWOBJ_EX, STACK_GLOBAL, MEMOIZE, FRAME,
};
/* clang-format on */

/* After the first fault, every step still yields a value, and the loop ends at the next opcode. */
typedef struct {
    pt_arena *arena;
    const uint8_t *at, *end;
    const char *fault;
    pt_py *slab, none;
    int n_values;
    pt_py **stack, **memo;
    int depth, capacity, n_memos;
    int marks[MOST_MARKS], n_marks;
} machine;

static void fail(machine *m, const char *fault)
{
    m->fault = m->fault ? m->fault : fault;
}

static const uint8_t *take(machine *m, uint64_t bytes)
{
    if (bytes > (uint64_t)(m->end - m->at)) {
        fail(m, "it ends early");
        return NULL;
    }
    m->at += bytes;
    return m->at - bytes;
}

static uint64_t take_number(machine *m, int bytes)
{
    uint64_t number = 0;
    const uint8_t *data = take(m, bytes);
    if (data)
        memcpy(&number, data, bytes);
    return number;
}

/* Every reference counts against the limit, which so bounds all of the machine's memory. */
static void push(machine *m, pt_py *value)
{
    if (++m->n_values > PT_PICKLE_MOST_VALUES)
        fail(m, pt_arena_printf(m->arena, "it has over %s values",
                                pt_text_count(PT_PICKLE_MOST_VALUES).text));
    if (m->depth == m->capacity)
        *PT_PUSH(m->arena, m->stack, m->capacity) = NULL;
    m->stack[m->depth++] = value;
}

static pt_py *make(machine *m, pt_py value)
{
    if (!m->slab || m->slab->count == SLAB_VALUES)
        m->slab = PT_NEW(m->arena, pt_py, 1 + SLAB_VALUES);
    pt_py *made = &m->slab[++m->slab->count];
    *made = value;
    return made;
}

static int floor_of(const machine *m)
{
    return m->n_marks ? m->marks[m->n_marks - 1] : 0;
}

static pt_py *top(machine *m)
{
    if (m->depth > floor_of(m))
        return m->stack[m->depth - 1];
    fail(m, "it takes from an empty stack");
    return &m->none;
}

static pt_py *pop(machine *m)
{
    pt_py *value = top(m);
    m->depth -= value != &m->none;
    return value;
}

/* Returns how many values lie above the last mark, which it removes. */
static int unmark(machine *m)
{
    if (m->n_marks)
        return m->depth - m->marks[--m->n_marks];
    fail(m, "it lacks a mark");
    return 0;
}

static void push_number(machine *m, double number)
{
    push(m, make(m, (pt_py){.kind = PT_PY_NUMBER, .number = number}));
}

static void push_long(machine *m)
{
    int bytes = (int)take_number(m, 1);
    const uint8_t *data = take(m, bytes);
    double number = 0;
    for (int i = bytes - 1; data && i >= 0; i--)
        number = 256 * number + (i == bytes - 1 ? (int8_t)data[i] : data[i]);
    push_number(m, number);
}

static void push_real(machine *m)
{
    uint64_t bits = __builtin_bswap64(take_number(m, 8));
    double number;
    memcpy(&number, &bits, sizeof number);
    push_number(m, number);
}

static void push_text(machine *m, pt_py_kind kind, uint64_t bytes)
{
    const char *text = (const char *)take(m, bytes);
    push(m, make(m, (pt_py){.kind = kind, .count = text ? (int)bytes : 0, .text = text}));
}

static uint64_t line_bytes(const machine *m)
{
    const uint8_t *end = memchr(m->at, '\n', (size_t)(m->end - m->at));
    return (uint64_t)((end ? end : m->end) - m->at);
}

static void push_global(machine *m)
{
    take(m, line_bytes(m) + 1);
    push_text(m, PT_PY_GLOBAL, line_bytes(m));
    take(m, 1);
}

static void push_stack_global(machine *m)
{
    pt_py name = *pop(m);
    pop(m);
    if (name.kind == PT_PY_TEXT)
        name.kind = PT_PY_GLOBAL;
    else
        fail(m, "a global has no name");
    push(m, make(m, name));
}

/* Moves the top `count` values into a list or dictionary, or if that is NULL into the one below. */
static void collect(machine *m, pt_py *into, pt_py_kind kind, int count)
{
    if (count > m->depth - floor_of(m) || (kind == PT_PY_DICT && count % 2)) {
        fail(m, "it lacks a value");
        return;
    }
    m->depth -= count;
    into = into ? into : top(m);
    if (into->kind == PT_PY_OBJECT && !into->items[PT_PY_CONTENT])
        into->items[PT_PY_CONTENT] = make(m, (pt_py){.kind = kind});
    into = into->kind == PT_PY_OBJECT ? into->items[PT_PY_CONTENT] : into;
    if (into->kind != kind)
        fail(m, "it adds items to a value of another kind");
    for (int i = 0; i < count && !m->fault; i++)
        *PT_PUSH(m->arena, into->items, into->count) = m->stack[m->depth + i];
}

static void push_collection(machine *m, pt_py_kind kind, int count)
{
    pt_py *made = make(m, (pt_py){.kind = kind});
    collect(m, made, kind, count);
    push(m, made);
}

static void push_object(machine *m)
{
    pt_py **parts = PT_NEW(m->arena, pt_py *, PT_PY_PARTS);
    parts[PT_PY_ARGUMENTS] = pop(m);
    parts[PT_PY_CLASS] = pop(m);
    push(m, make(m, (pt_py){.kind = PT_PY_OBJECT, .items = parts}));
}

static void build(machine *m)
{
    pt_py *state = pop(m), *object = top(m);
    if (object->kind == PT_PY_OBJECT)
        object->items[PT_PY_STATE] = state;
    else
        fail(m, "it gives a state to what is no object");
}

/* Python numbers its memos in order. */
static void remember(machine *m, uint64_t index)
{
    if (index != (uint64_t)m->n_memos || m->n_memos >= m->n_values)
        fail(m, "its memos are out of order");
    else
        *PT_PUSH(m->arena, m->memo, m->n_memos) = top(m);
}

static void recall(machine *m, uint64_t index)
{
    if (index < (uint64_t)m->n_memos)
        push(m, m->memo[index]);
    else
        fail(m, "it recalls a memo that it lacks");
}

static void mark(machine *m)
{
    if (m->n_marks < MOST_MARKS)
        m->marks[m->n_marks++] = m->depth;
    else
        fail(m, pt_arena_printf(m->arena, "it nests over %d deep", MOST_MARKS));
}

static void step(machine *m, int opcode)
{
    switch (opcode) {
    case PROTO: take(m, 1); break;
    case FRAME: take(m, 8); break;
    case MARK: mark(m); break;
    case POP: pop(m); break;
    case POP_MARK: m->depth -= unmark(m); break;
    case NONE: push(m, make(m, (pt_py){.kind = PT_PY_NONE})); break;
    case NEWTRUE:
    case NEWFALSE: push_number(m, opcode == NEWTRUE); break;
    case BININT1: push_number(m, (double)take_number(m, 1)); break;
    case BININT2: push_number(m, (double)take_number(m, 2)); break;
    case BININT: push_number(m, (int32_t)take_number(m, 4)); break;
    case LONG1: push_long(m); break;
    case BINFLOAT: push_real(m); break;
    case SHORT_BINBYTES:
    case SHORT_BINUNICODE: push_text(m, PT_PY_TEXT, take_number(m, 1)); break;
    case BINBYTES:
    case BINUNICODE: push_text(m, PT_PY_TEXT, take_number(m, 4)); break;
    case GLOBAL: push_global(m); break;
    case STACK_GLOBAL: push_stack_global(m); break;
    case EMPTY_DICT: push_collection(m, PT_PY_DICT, 0); break;
    case EMPTY_LIST:
    case EMPTY_SET:
    case EMPTY_TUPLE: push_collection(m, PT_PY_LIST, 0); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: push_collection(m, PT_PY_LIST, opcode - TUPLE1 + 1); break;
    case TUPLE:
    case FROZENSET: push_collection(m, PT_PY_LIST, unmark(m)); break;
    case APPEND: collect(m, NULL, PT_PY_LIST, 1); break;
    case APPENDS:
    case ADDITEMS: collect(m, NULL, PT_PY_LIST, unmark(m)); break;
    case SETITEM: collect(m, NULL, PT_PY_DICT, 2); break;
    case SETITEMS: collect(m, NULL, PT_PY_DICT, unmark(m)); break;
    case NEWOBJ_EX: pop(m); __attribute__((fallthrough));
    case NEWOBJ:
    case REDUCE: push_object(m); break;
    case BUILD: build(m); break;
    case BINPERSID: break; /* The id stands for what it names. */
    case MEMOIZE: remember(m, m->n_memos); break;
    case BINPUT: remember(m, take_number(m, 1)); break;
    case LONG_BINPUT: remember(m, take_number(m, 4)); break;
    case BINGET: recall(m, take_number(m, 1)); break;
    case LONG_BINGET: recall(m, take_number(m, 4)); break;
    default: fail(m, pt_arena_printf(m->arena, "it has the unknown opcode 0x%02x", opcode));
    }
}

pt_status pt_pickle_read(const pt_py **out, pt_arena *arena, const uint8_t *data, int64_t bytes,
                         pt_error *err)
{
    machine m = {.arena = arena, .at = data, .end = data + bytes};
    for (int opcode; !m.fault && (opcode = (int)take_number(&m, 1)) != STOP;)
        step(&m, opcode);
    pt_py *result = pop(&m);
    *out = m.fault ? NULL : result;
    return m.fault ? pt_fail(err, PT_ERR_INPUT, "its pickle cannot be read, since %s at byte %s",
                             m.fault, pt_text_count(m.at - data).text)
                   : PT_OK;
}

const pt_py *pt_py_item(const pt_py *list, int64_t index)
{
    return list && list->kind == PT_PY_LIST && index < list->count ? list->items[index] : NULL;
}

const pt_py *pt_py_part_of(const pt_py *object, pt_py_part part)
{
    return object && object->kind == PT_PY_OBJECT ? object->items[part] : NULL;
}

bool pt_py_is(const pt_py *value, const char *text)
{
    return value && (value->kind == PT_PY_TEXT || value->kind == PT_PY_GLOBAL) &&
           (size_t)value->count == strlen(text) && memcmp(value->text, text, value->count) == 0;
}

const pt_py *pt_py_field(const pt_py *dict, const char *key)
{
    if (dict && dict->kind == PT_PY_OBJECT)
        dict = dict->items[dict->items[PT_PY_CONTENT] ? PT_PY_CONTENT : PT_PY_STATE];
    for (int i = 0; dict && dict->kind == PT_PY_DICT && i < pt_min(dict->count, 2 * MOST_FIELDS);
         i += 2)
        if (pt_py_is(dict->items[i], key))
            return dict->items[i + 1];
    return NULL;
}

int64_t pt_py_count(const pt_py *value)
{
    bool is_count = value && value->kind == PT_PY_NUMBER && value->number >= 0 &&
                    value->number <= 0x1p53 && value->number == floor(value->number);
    return is_count ? (int64_t)value->number : -1;
}

const char *pt_py_text(pt_arena *arena, const pt_py *value)
{
    if (!value || value->kind != PT_PY_TEXT || value->count > MOST_NAME_BYTES ||
        memchr(value->text, 0, value->count))
        return NULL;
    return memcpy(PT_NEW(arena, char, value->count + 1), value->text, value->count);
}

int pt_py_counts(int64_t *out, int most, const pt_py *tuple)
{
    if (tuple && tuple->kind == PT_PY_OBJECT)
        tuple = pt_py_item(tuple->items[PT_PY_ARGUMENTS], 0);
    if (!tuple || tuple->kind != PT_PY_LIST || tuple->count > most)
        return -1;
    for (int i = 0; i < tuple->count; i++)
        if ((out[i] = pt_py_count(tuple->items[i])) < 0)
            return -1;
    return tuple->count;
}
