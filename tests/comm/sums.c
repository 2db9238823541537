/* Collectives against a plain sum in rank order, one element at a time. */
#include <stdlib.h>

#include "base/count.h"
#include "ranks.h"

/* A group whose members are the ranks first, first + stride, ... */
typedef struct {
    pt_group *group;
    int first, stride;
} members;

typedef struct {
    members in;
    pt_collective collective;
    int64_t n_received;
    /* The buffers are exactly as large as needed, so that a sanitiser sees an overrun. */
    char *whole, *other;
} trial;

static double rounded(pt_dtype dtype, double value)
{
    union {
        double f64;
        float f32;
        uint16_t in_16_bits;
    } item;
    pt_dtype_store(dtype, &item, 0, value);
    return pt_dtype_load(dtype, &item, 0);
}

/* Sizes differ widely, so that another order of summing gives other bits. */
static double term(pt_dtype dtype, members in, int member, int64_t index)
{
    uint64_t bits = pt_random_at((uint64_t)in.first + (uint64_t)member * in.stride, index);
    double value = (double)(int64_t)bits * 0x1p-63 * (1 << bits % 8);
    if (dtype == PT_BYTE)
        return (double)(bits % 256);
    /* Some of fp16's sums are subnormal, and some overflow. */
    if (dtype == PT_F16 && index % 3)
        value *= index % 3 == 1 ? 0x1p-20 : 500;
    return rounded(dtype, value);
}

static double expected(const trial *t, int64_t index)
{
    pt_dtype dtype = t->collective.dtype;
    int64_t count = t->collective.count;
    if (t->collective.kind == PT_ALL_GATHER)
        return term(dtype, t->in, (int)(index / count), index % count);
    if (t->collective.kind == PT_REDUCE_SCATTER)
        index += t->in.group->index * count;
    double sum = term(dtype, t->in, 0, index);
    for (int member = 1; member < t->in.group->size; member++) {
        double next = term(dtype, t->in, member, index);
        sum = t->collective.largest ? fmax(sum, next) : rounded(dtype, sum + next);
    }
    return sum;
}

static trial begin(members in, pt_stream *stream, pt_collective collective, bool in_place)
{
    bool gathers = collective.kind == PT_ALL_GATHER, has_pieces = collective.kind != PT_ALL_REDUCE;
    int64_t count = collective.count, n_whole = has_pieces ? count * in.group->size : count;
    int64_t item_bytes = pt_dtype_bytes(collective.dtype);
    char *whole = malloc((size_t)pt_max(1, n_whole * item_bytes));
    char *other = malloc((size_t)pt_max(1, count * item_bytes));
    char *piece = in_place ? whole + has_pieces * count * in.group->index * item_bytes : other;

    char *send = gathers ? piece : whole;
    for (int64_t i = 0; i < (gathers ? count : n_whole); i++)
        pt_dtype_store(collective.dtype, send, i, term(collective.dtype, in, in.group->index, i));
    collective.send = send;
    collective.receive = gathers ? whole : piece;
    collective.subject = "noise";
    pt_comm_post(in.group, stream, &collective);
    return (trial){in, collective, gathers ? n_whole : count, whole, other};
}

static pt_status end(const rank *self, const trial *t, pt_stream *stream, pt_error *err)
{
    const pt_collective *c = &t->collective;
    pt_status status = finish(self, stream, err);
    for (int64_t i = 0; status == PT_OK && i < t->n_received; i++)
        if (pt_dtype_load(c->dtype, c->receive, i) != expected(t, i))
            status = pt_fail(err, PT_ERR_RUN, "kind %d of %ld %s in %s: element %ld is %a, not %a",
                             c->kind, c->count, pt_dtype_name(c->dtype), t->in.group->name, i,
                             pt_dtype_load(c->dtype, c->receive, i), expected(t, i));
    free(t->whole);
    free(t->other);
    return status;
}

static members pair_of(const rank *self)
{
    return (members){self->pair, self->comm->rank / 2 * 2, 1};
}

static members parity_of(const rank *self)
{
    return (members){self->parity, self->comm->rank % 2, 2};
}

static pt_status check_one(const rank *self, members in, pt_collective collective, pt_error *err)
{
    for (int in_place = 0; in_place < 2; in_place++) {
        trial t = begin(in, self->device->main, collective, in_place);
        PT_TRY(end(self, &t, self->device->main, err));
    }
    return PT_OK;
}

/* Checks every collective that the type allows. */
static pt_status check_count(const rank *self, members in, pt_dtype dtype, int64_t count,
                             pt_error *err)
{
    pt_collective_kind last = dtype == PT_BYTE ? PT_ALL_GATHER : PT_ALL_REDUCE;
    for (pt_collective_kind kind = PT_ALL_GATHER; kind <= last; kind++)
        PT_TRY(check_one(self, in, (pt_collective){kind, dtype, .count = count}, err));
    if (dtype != PT_F32)
        return PT_OK;
    return check_one(self, in, (pt_collective){PT_ALL_REDUCE, dtype, count, .largest = true}, err);
}

pt_status check_sums(const rank *self, pt_error *err)
{
    const members groups[] = {{self->world, 0, 1}, pair_of(self), parity_of(self)};
    const pt_dtype dtypes[] = {PT_F32, PT_BF16, PT_F16, PT_F64, PT_BYTE};
    const int64_t counts[] = {0, 1, 2, 7, 4096, 9001};
    for (int g = 0; g < PT_LENGTH(groups); g++)
        for (int d = 0; d < PT_LENGTH(dtypes); d++)
            for (int c = 0; c < PT_LENGTH(counts); c++)
                PT_TRY(check_count(self, groups[g], dtypes[d], counts[c], err));

    /* This count is over 1 MiB, so that even an all-reduce outgrows MPI's staging. */
    PT_TRY(check_count(self, groups[0], PT_F64, 150001, err));
    return check_count(self, groups[1], PT_BF16, 300007, err);
}

pt_status check_two_groups_at_once(const rank *self, pt_error *err)
{
    /* Neighbours put opposite groups on their side streams and so enter them in opposite orders,
     * which ends only if each rank can be in both. */
    int rank_id = self->comm->rank;
    bool flips = (rank_id + rank_id / 2) % 2;
    for (int i = 0; i < 30; i++) {
        pt_collective collective = {.kind = i % 3, .dtype = PT_F32, .count = i < 3 ? 140001 : i};
        trial beside = begin(flips ? pair_of(self) : parity_of(self), self->side, collective, true);
        trial in_main =
            begin(flips ? parity_of(self) : pair_of(self), self->device->main, collective, false);
        pt_status first = end(self, &in_main, self->device->main, err);
        PT_TRY(end(self, &beside, self->side, err));
        PT_TRY(first);
    }
    return PT_OK;
}
