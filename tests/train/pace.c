/* One maximum over the ranks names the slowest. */
#include "exec/pace.h"

#include "device/cpu/cpu.h"
#include "support/files.h"

/* The ranks post one after another, so the last gets the maximum of all. */
typedef struct {
    pt_comm comm;
    float largest[3];
} relay;

static void keep_largest(pt_group *group, pt_stream *stream, const pt_collective *collective)
{
    (void)stream;
    float *largest = ((relay *)group->comm)->largest, *own = collective->receive;
    for (int i = 0; i < collective->count; i++)
        own[i] = largest[i] = fmaxf(largest[i], own[i]);
}

static pt_pace pace_of(int n_ranks, int odd_rank, double odd_s)
{
    pt_device *device = NULL;
    pt_error err;
    cr_assert_eq(pt_cpu_open(&device, (pt_cpu_options){.threads = 1}, &err), PT_OK);
    relay r = {{.api = &(pt_comm_api){.post = keep_largest}}, {-INFINITY, -INFINITY, -INFINITY}};
    pt_group world = {&r.comm, "world", .size = n_ranks};
    pt_pace_extremes sent, received = {0}, scratch;
    pt_pace_slot slot = {.sent = &sent, .received = &received};
    for (int rank = 0; rank < n_ranks; rank++)
        pt_pace_compare(&slot, &(pt_groups){.rank = rank, .world = &world}, device->main, &scratch,
                        rank == 1 ? 0.25 : 0.125, rank == odd_rank ? odd_s : 0.375);
    device->api->close(device);
    return pt_pace_result(&slot, n_ranks);
}

Test(pace, a_rank_that_is_one_in_a_hundred_slower_is_named_in_any_world)
{
    const int cases[][2] = {{2, 0}, {2, 1}, {5, 4}, {8, 3}, {16384, 0}, {16384, 9001}};
    for (int i = 0; i < 6; i++) {
        pt_pace pace = pace_of(cases[i][0], cases[i][1], 0.379);
        cr_expect_eq(pace.slowest_rank, cases[i][1]);
        cr_expect_float_eq(pace.slowest_s, 0.379, 5e-4);
        cr_expect_eq(pace.fastest_s, 0.375);
        cr_expect_eq(pace.data_wait_s, 0.25);
    }
}

Test(pace, none_is_named_while_some_rank_has_no_time_to_tell)
{
    cr_expect_eq(pace_of(4, 2, 0).slowest_rank, -1);
}
