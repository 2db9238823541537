/* The recurrent ops a token at a time, in double. Nothing here knows of chunks but the saving of
 * states. */
#include "device/reference.h"

#include "base/arena.h"
#include "device/recurrent/cases.h"

static void add(pt_matrix m, int64_t row, int64_t col, double value)
{
    put(m, row, col, get(m, row, col) + value);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double silu_slope(double x)
{
    return sigmoid(x) + x * sigmoid(x) * sigmoid(-x);
}

static int64_t document_row(const pt_sequences *sequences, int64_t row)
{
    return row / sequences->length * sequences->length +
           (sequences->has_documents ? sequences->document_starts[row] : 0);
}

void reference_convolve(const pt_convolve_op *op, bool backward)
{
    int64_t n = op->taps.cols;
    for (int64_t c = 0; c < op->x.cols; c++) {
        pt_arena arena = {0};
        double *dx = PT_NEW(&arena, double, op->x.rows), dtaps[PT_MOST_TAPS] = {0}, dbias = 0;
        for (int64_t t = 0; t < op->x.rows; t++) {
            int64_t first = pt_max(t - n + 1, document_row(&op->sequences, t));
            double sum = get(op->bias, 0, c);
            for (int64_t s = first; s <= t; s++)
                sum += get(op->taps, c, n - 1 - (t - s)) * get(op->x, s, c);
            if (!backward) {
                put(op->y, t, c, sum * sigmoid(sum));
                continue;
            }
            double dsum = get(op->dy, t, c) * silu_slope(sum);
            dbias += dsum;
            for (int64_t s = first; s <= t; s++) {
                dx[s] += dsum * get(op->taps, c, n - 1 - (t - s));
                dtaps[n - 1 - (t - s)] += dsum * get(op->x, s, c);
            }
        }
        if (backward) {
            for (int64_t t = 0; t < op->x.rows; t++)
                put(op->dx, t, c, dx[t]);
            for (int64_t i = 0; i < n; i++)
                add(op->dtaps, c, i, dtaps[i]);
            add(op->dbias, 0, c, dbias);
        }
        pt_arena_free(&arena);
    }
}

/* The factors that the gate puts before the norm and after it. */
static double gate_factor(const pt_gated_norm_op *op, bool before, int64_t row, int64_t col)
{
    double gate = get(op->gate, row, col);
    return before == op->gate_first ? gate * sigmoid(gate) : 1;
}

/* `dgain` is NULL in the forward pass. */
static void gated_run(const pt_gated_norm_op *op, int64_t row, int64_t first, double *dgain)
{
    double width = (double)op->width, squares = 0, dot = 0;
    for (int64_t c = first; c < first + op->width; c++) {
        double in = get(op->x, row, c) * gate_factor(op, true, row, c);
        double gain = op->gain_offset + get(op->gain, 0, c % op->gain.cols);
        squares += in * in;
        dot += dgain ? get(op->dy, row, c) * gate_factor(op, false, row, c) * gain * in : 0;
    }
    double scale = 1 / sqrt(squares / width + op->epsilon);
    for (int64_t c = first; c < first + op->width; c++) {
        double x = get(op->x, row, c), gate = get(op->gate, row, c);
        double before = gate_factor(op, true, row, c), after = gate_factor(op, false, row, c);
        double gain = op->gain_offset + get(op->gain, 0, c % op->gain.cols);
        double unit = x * before * scale;
        if (!dgain) {
            put(op->y, row, c, unit * gain * after);
            continue;
        }
        double dy = get(op->dy, row, c);
        double din = (dy * after * gain - unit * dot * scale / width) * scale;
        dgain[c % op->gain.cols] += dy * unit * after;
        put(op->dx, row, c, din * before);
        put(op->dgate, row, c, (op->gate_first ? din * x : dy * unit * gain) * silu_slope(gate));
    }
}

void reference_gated_norm(const pt_gated_norm_op *op, bool backward)
{
    pt_arena arena = {0};
    double *dgain = backward ? PT_NEW(&arena, double, op->gain.cols) : NULL;
    for (int64_t row = 0; row < op->x.rows; row++)
        for (int64_t col = 0; col < op->x.cols; col += op->width)
            gated_run(op, row, col, dgain);
    for (int64_t col = 0; backward && col < op->gain.cols; col++)
        add(op->dgain, 0, col, dgain[col]);
    pt_arena_free(&arena);
}

/* One token of one head of v. */
typedef struct {
    double *q, *k, *v;
    double dt, step, rate, decay, beta;
    bool starts_document;
} token;

typedef struct {
    const pt_scan_op *op;
    pt_arena *arena;
    int64_t head, key_col, value_col;
    double *dq, *dk; /* Shaped like q, for the vectors that load_key() makes. */
} head;

static double key_length(const pt_scan_op *op, pt_matrix m, int64_t row, int64_t first)
{
    double squares = 1e-6;
    for (int64_t i = 0; i < op->key_width; i++)
        squares += pow(get(m, row, first + i), 2);
    return sqrt(squares);
}

static double *load_key(const head *h, pt_matrix m, int64_t row, double length)
{
    double *x = PT_NEW(h->arena, double, h->op->key_width);
    double scale = h->op->beta.rows ? length / key_length(h->op, m, row, h->key_col) : 1;
    for (int64_t i = 0; i < h->op->key_width; i++)
        x[i] = get(m, row, h->key_col + i) * scale;
    return x;
}

static token token_at(const head *h, int64_t row)
{
    const pt_scan_op *op = h->op;
    token t = {.q = load_key(h, op->q, row, 1 / sqrt((double)op->key_width)),
               .k = load_key(h, op->k, row, 1),
               .v = PT_NEW(h->arena, double, op->value_width),
               .dt = get(op->dt, row, h->head) + get(op->dt_bias, 0, h->head),
               .rate = exp(get(op->a_log, 0, h->head))};
    for (int64_t j = 0; j < op->value_width; j++)
        t.v[j] = get(op->v, row, h->value_col + j);
    t.step = fmax(t.dt, 0) + log1p(exp(-fabs(t.dt)));
    t.starts_document = document_row(&op->sequences, row) == row;
    t.decay = t.starts_document ? 0 : exp(-t.step * t.rate);
    t.beta = op->beta.rows ? sigmoid(get(op->beta, row, h->head)) : t.step;
    return t;
}

/* A document depends on nothing in the one before, not even on a NaN. */
static double decayed(const token *t, double state)
{
    return t->starts_document ? 0 : t->decay * state;
}

/* Column j of v, less what the delta rule recalls of it from that column of the previous state. */
static double surprise(const pt_scan_op *op, const token *t, const double *state, int64_t j)
{
    double recalled = 0;
    for (int64_t i = 0; op->beta.rows && i < op->key_width; i++)
        recalled += decayed(t, state[i]) * t->k[i];
    return t->v[j] - recalled;
}

/* The columns of a state never mix. Row r of `states` is column j before row r. */
static void scan_column(const head *h, const token *tokens, int64_t j, double *states)
{
    int64_t width = h->op->key_width;
    for (int64_t row = 0; row < h->op->v.rows; row++) {
        const token *t = &tokens[row];
        const double *before = states + row * width;
        double update = t->beta * surprise(h->op, t, before, j);
        for (int64_t i = 0; i < width; i++)
            states[(row + 1) * width + i] = decayed(t, before[i]) + t->k[i] * update;
    }
}

static void store_column(const head *h, const token *tokens, int64_t j, const double *states)
{
    const pt_scan_op *op = h->op;
    int64_t width = op->key_width, length = op->sequences.length, chunk = 0;
    int64_t rows = pt_round_up(width, 16), cols = pt_round_up(op->value_width, 16);
    for (int64_t row = 0; row < op->v.rows; row++) {
        double out = get(op->skip, 0, h->head) * tokens[row].v[j];
        for (int64_t i = 0; i < width; i++)
            out += states[(row + 1) * width + i] * tokens[row].q[i];
        put(op->out, row, h->value_col + j, out);
        if (row % length % PT_SCAN_CHUNK)
            continue;
        float *saved = op->states + (chunk++ * op->dt.cols + h->head) * rows * cols;
        for (int64_t i = 0; row % length && i < width; i++)
            saved[i * cols + j] = (float)states[row * width + i];
    }
}

/* The gradients of a token's scalars, summed over the columns. */
typedef struct {
    double decay, beta, skip;
} token_gradients;

static void differentiate_column(const head *h, const token *tokens, int64_t j,
                                 const double *states, token_gradients *of)
{
    const pt_scan_op *op = h->op;
    int64_t width = op->key_width;
    double dstate[PT_WIDEST_SCAN] = {0};
    for (int64_t row = op->v.rows - 1; row >= 0; row--) {
        const token *t = &tokens[row];
        const double *before = states + row * width, *after = before + width;
        double *dq = h->dq + row * op->q.cols + h->key_col;
        double *dk = h->dk + row * op->q.cols + h->key_col;
        double dout = get(op->dout, row, h->value_col + j), news = surprise(op, t, before, j);
        double dupdate = 0;
        for (int64_t i = 0; i < width; i++) {
            dq[i] += dout * after[i];
            dstate[i] += dout * t->q[i];
            dupdate += dstate[i] * t->k[i];
        }
        put(op->dv, row, h->value_col + j, t->beta * dupdate + get(op->skip, 0, h->head) * dout);
        of[row].beta += dupdate * news;
        of[row].skip += dout * t->v[j];
        double drecalled = op->beta.rows ? -t->beta * dupdate : 0;
        for (int64_t i = 0; i < width; i++) {
            dk[i] += dstate[i] * t->beta * news + drecalled * t->decay * before[i];
            double ddecayed = dstate[i] + drecalled * t->k[i];
            of[row].decay += ddecayed * before[i];
            dstate[i] = ddecayed * t->decay;
        }
    }
}

static void store_gate_gradients(const head *h, const token *tokens, const token_gradients *of)
{
    const pt_scan_op *op = h->op;
    double da_log = 0, ddt_bias = 0, dskip = 0;
    for (int64_t row = 0; row < op->v.rows; row++) {
        const token *t = &tokens[row];
        double dstep = -of[row].decay * t->decay * t->rate;
        double ddt = (dstep + (op->beta.rows ? 0 : of[row].beta)) * sigmoid(t->dt);
        put(op->ddt, row, h->head, ddt);
        put(op->dbeta, row, h->head, of[row].beta * t->beta * (1 - t->beta));
        da_log += dstep * t->step;
        ddt_bias += ddt;
        dskip += of[row].skip;
    }
    add(op->da_log, 0, h->head, da_log);
    add(op->ddt_bias, 0, h->head, ddt_bias);
    add(op->dskip, 0, h->head, dskip);
}

static void store_key_gradients(const pt_scan_op *op, pt_matrix to, const double *gradient,
                                pt_matrix x, double length)
{
    for (int64_t row = 0; row < x.rows; row++, gradient += x.cols)
        for (int64_t first = 0; first < x.cols; first += op->key_width) {
            double norm = key_length(op, x, row, first), dot = 0;
            for (int64_t c = first; c < first + op->key_width; c++)
                dot += gradient[c] * get(x, row, c);
            for (int64_t c = first; c < first + op->key_width; c++)
                put(to, row, c,
                    op->beta.rows
                        ? length / norm * (gradient[c] - get(x, row, c) * dot / (norm * norm))
                        : gradient[c]);
        }
}

void reference_scan(const pt_scan_op *op, bool backward)
{
    pt_arena arena = {0};
    int64_t rows = op->v.rows, group = op->dt.cols / (op->k.cols / op->key_width);
    head h = {.op = op,
              .arena = &arena,
              .dq = PT_NEW(&arena, double, rows * op->q.cols),
              .dk = PT_NEW(&arena, double, rows * op->q.cols)};
    token *tokens = PT_NEW(&arena, token, rows);
    double *states = PT_NEW(&arena, double, (rows + 1) * op->key_width);
    if (!backward)
        memset(op->states, 0, pt_scan_state_floats(op) * sizeof(float));
    for (; h.head < op->dt.cols; h.head++) {
        h.key_col = h.head / group * op->key_width;
        h.value_col = h.head * op->value_width;
        for (int64_t row = 0; row < rows; row++)
            tokens[row] = token_at(&h, row);
        token_gradients *gradients = PT_NEW(&arena, token_gradients, rows);
        for (int64_t j = 0; j < op->value_width; j++) {
            scan_column(&h, tokens, j, states);
            if (backward)
                differentiate_column(&h, tokens, j, states, gradients);
            else
                store_column(&h, tokens, j, states);
        }
        if (backward)
            store_gate_gradients(&h, tokens, gradients);
    }
    if (backward) {
        store_key_gradients(op, op->dq, h.dq, op->q, 1 / sqrt((double)op->key_width));
        store_key_gradients(op, op->dk, h.dk, op->k, 1);
    }
    pt_arena_free(&arena);
}
