/* Draws the timetable. A long one is cut to the start and the end, where stages are idle. */
#include <inttypes.h>

#include "base/count.h"
#include "forecast/forecast.h"

enum { HALF_WIDTH = 40, WIDTH = 2 * HALF_WIDTH, MOST_ROWS = 16 };

/* Draws a stage's line from the time `start`, with `scale` ticks for each character. */
static char *draw(pt_arena *arena, const pt_timetable *table, int stage, int64_t start,
                  int64_t scale, int64_t width)
{
    char *text = memset(PT_NEW(arena, char, width + 1), '.', (size_t)width);
    const pt_task *task = table->of_stage[stage], *end = task + table->n_tasks;
    for (int64_t column = 0; column < width; column++) {
        int64_t time = start + column * scale;
        while (task < end && task->end <= time)
            task++;
        if (task == end || task->start > time)
            continue;
        /* Where tasks are shorter than a column, their numbers would only be noise. */
        text[column] = scale > 1 ? "FB"[task->backward]
                                 : (char)((task->backward ? 'a' : '0') + task->microbatch % 10);
    }
    return text;
}

const char **pt_plan_timeline(pt_arena *arena, const pt_plan *plan, int *n_lines)
{
    pt_arena temporary = {0};
    pt_action_list whole = plan->stages->update;
    whole.n_listed = whole.n_microbatches;
    pt_timetable table = pt_plan_timetable(&temporary, plan, &whole);

    /* By then the first microbatch has come back to the first stage. */
    int n_stages = plan->mesh.size[PT_PP], step = (int)pt_ceil_div(n_stages, MOST_ROWS);
    int64_t ramp = plan->n_chunks + 2 * (int64_t)n_stages;
    int64_t scale = pt_ceil_div(pt_min(2 * ramp, table.end), WIDTH);
    bool is_cut = table.end > scale * WIDTH;
    int64_t width = is_cut ? HALF_WIDTH : pt_ceil_div(table.end, scale);

    const char **lines = NULL;
    *n_lines = 0;
    for (int stage = 0; stage < n_stages; stage++) {
        if (stage % step && stage != n_stages - 1)
            continue;
        const char *end =
            is_cut ? draw(&temporary, &table, stage, table.end - scale * width, scale, width) : "";
        *PT_PUSH(arena, lines, *n_lines) = pt_arena_printf(
            arena, "%3d %s%s%s", stage, draw(&temporary, &table, stage, 0, scale, width),
            is_cut ? " ~ " : "", end);
    }
    *PT_PUSH(arena, lines, *n_lines) = pt_arena_printf(
        arena, "%s, . idle%s; %" PRId64 " ticks, %" PRId64 " a column",
        scale > 1 ? "F forward, B backward" : "microbatches 0-9 forward and a-j backward",
        is_cut ? ", ~ left out" : "", table.end, scale);
    pt_arena_free(&temporary);
    return lines;
}
