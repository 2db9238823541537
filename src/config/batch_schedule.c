#include "config/batch_schedule.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/yaml/scalar.h"

#define SEPARATORS ", \t\r\n"

/* Reads a whole number such as 768 or 1.5B. */
static bool read_count(const char *text, size_t length, double *count)
{
    static const char suffixes[] = "KMBT";
    char digits[64] = "";
    if (length == 0 || length >= sizeof digits)
        return false;
    const char *suffix = strchr(suffixes, toupper((unsigned char)text[length - 1]));
    double written;
    if (!pt_scalar_number(memcpy(digits, text, length - (suffix != NULL)), &written))
        return false;
    written *= suffix ? pow(1000, (double)(suffix - suffixes + 1)) : 1;
    *count = round(written);
    return *count >= 0 && *count <= 9e15 && fabs(written - *count) <= 0x1p-50 * *count &&
           (suffix || !pt_scalar_may_be_thousands(digits));
}

static int by_first_sample(const void *a, const void *b)
{
    double x = ((const pt_batch_step *)a)->first_sample,
           y = ((const pt_batch_step *)b)->first_sample;
    return (x > y) - (x < y);
}

static const char *read_steps(pt_batch_schedule *out, const char *text, double seq_length)
{
    for (out->count = 0; *(text += strspn(text, SEPARATORS)); text += strcspn(text, SEPARATORS)) {
        size_t length = strcspn(text, SEPARATORS), colon = strcspn(text, ":");
        double tokens, size;
        if (colon >= length || !read_count(text, colon, &tokens) ||
            !read_count(text + colon + 1, length - colon - 1, &size))
            return "a step is not two whole numbers with a colon between them";
        if (size < 1 || size > INT32_MAX)
            return "a batch size is not between 1 and 2^31 - 1";
        if (out->count == PT_MOST_BATCH_STEPS)
            return "it has more than 256 steps";
        out->steps[out->count++] =
            (pt_batch_step){.first_sample = floor(tokens / seq_length), .size = size};
    }
    qsort(out->steps, (size_t)out->count, sizeof *out->steps, by_first_sample);
    if (out->count == 0 || out->steps[0].first_sample > 0)
        return "no step starts at 0 tokens";
    for (int i = 1; i < out->count; i++)
        if (out->steps[i].first_sample == out->steps[i - 1].first_sample)
            return "two steps start within the same sample";
    return NULL;
}

const char *pt_batch_schedule_read(pt_batch_schedule *out, const char *text, double seq_length,
                                   double size)
{
    const char *fault = text ? read_steps(out, text, fmax(seq_length, 1)) : NULL;
    if (!text || fault) {
        out->steps[0] = (pt_batch_step){.size = size};
        out->count = 1;
    }
    return fault;
}

pt_batch_schedule pt_batch_schedule_of(const pt_config *config)
{
    pt_batch_schedule schedule;
    pt_batch_schedule_read(&schedule, config->train.step_batch_size_schedule,
                           (double)config->dataset.seq_length,
                           (double)config->train.global_batch_size);
    return schedule;
}

pt_batch_bounds pt_batch_schedule_bounds(const pt_batch_schedule *schedule)
{
    pt_batch_bounds bounds = {.smallest = INFINITY};
    for (int i = 0; i < schedule->count; i++) {
        bounds.smallest = fmin(bounds.smallest, schedule->steps[i].size);
        bounds.largest = fmax(bounds.largest, schedule->steps[i].size);
    }
    return bounds;
}

double pt_batch_schedule_uneven(const pt_batch_schedule *schedule, double unit)
{
    for (int i = 0; i < schedule->count; i++)
        if (fmod(schedule->steps[i].size, unit) != 0)
            return schedule->steps[i].size;
    return 0;
}

/* The updates that a step has left once `consumed` samples are taken. A large batch may leap over
 * a whole step. */
static double updates_in_step(const pt_batch_schedule *schedule, int index, double consumed)
{
    const pt_batch_step *step = &schedule->steps[index];
    return index + 1 < schedule->count
               ? fmax(ceil((step[1].first_sample - consumed) / step->size), 0)
               : INFINITY;
}

double pt_batch_schedule_samples(const pt_batch_schedule *schedule, double consumed,
                                 double n_updates)
{
    double taken = 0;
    for (int i = 0; i < schedule->count; i++) {
        double count = fmin(n_updates, updates_in_step(schedule, i, consumed + taken));
        taken += count * schedule->steps[i].size;
        n_updates -= count;
    }
    return taken;
}

double pt_batch_schedule_updates(const pt_batch_schedule *schedule, double consumed, double wanted)
{
    double n_updates = 0;
    for (int i = 0; i < schedule->count && consumed < wanted; i++) {
        double size = schedule->steps[i].size;
        double count =
            fmin(ceil((wanted - consumed) / size), updates_in_step(schedule, i, consumed));
        consumed += count * size;
        n_updates += count;
    }
    return n_updates;
}
