/* Memory, the order that streams and events impose, and what follows a failure. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <semaphore.h>

#include "device/trial.h"

static pt_device *device;
static const pt_device_api *api;
static pt_stream *side, *other_side;
static pt_event *event;
static pt_error error;

static sem_t gate;
static int journal[2000], n_entries;

static void set_up(void)
{
    device = open_cpu(PT_ISA_BEST, 2);
    api = device->api;
    cr_assert_eq(api->new_stream(device, &side, &error), PT_OK);
    cr_assert_eq(api->new_stream(device, &other_side, &error), PT_OK);
    cr_assert_eq(api->new_event(device, &event, &error), PT_OK);
    sem_init(&gate, 0, 0);
}

static void tear_down(void)
{
    if (device)
        api->close(device);
    device = NULL;
}

TestSuite(streams, .init = set_up, .fini = tear_down, .timeout = 120);

static pt_status note(const void *args, pt_error *err)
{
    (void)err;
    journal[n_entries++] = (int)*(const uint64_t *)args;
    return PT_OK;
}

static pt_status pass_gate(const void *args, pt_error *err)
{
    (void)args;
    (void)err;
    while (sem_wait(&gate) != 0)
        continue;
    return PT_OK;
}

static pt_status open_gate(const void *args, pt_error *err)
{
    (void)args;
    (void)err;
    sem_post(&gate);
    return PT_OK;
}

static pt_status fail(const void *args, pt_error *err)
{
    return pt_fail(err, PT_ERR_RUN, "failure %d", (int)*(const uint64_t *)args);
}

static void call(pt_stream *stream, pt_status (*function)(const void *, pt_error *), int arg)
{
    pt_launch(stream, &(pt_op){PT_OP_HOST_CALL, .host_call = {function, {arg}}});
}

static pt_status finish(pt_stream *stream)
{
    api->record(stream, event);
    return api->sync(device, event, &error);
}

static void expect_notes_in_order(int count)
{
    cr_assert_eq(n_entries, count);
    for (int i = 0; i < count; i++)
        cr_assert_eq(journal[i], i);
}

Test(streams, run_more_ops_than_their_queue_holds_in_order_before_closing)
{
    for (int i = 0; i < PT_LENGTH(journal); i++)
        call(side, note, i);
    tear_down();
    expect_notes_in_order(PT_LENGTH(journal));
}

Test(streams, an_event_is_reached_once_the_work_before_it_is_done)
{
    cr_expect(api->reached(device, event));
    call(side, pass_gate, 0);
    api->record(side, event);
    call(side, pass_gate, 0);
    cr_expect(!api->reached(device, event));
    sem_post(&gate);
    cr_expect_eq(api->sync(device, event, &error), PT_OK);
    cr_expect(api->reached(device, event));
    sem_post(&gate);
}

Test(streams, a_wait_keeps_to_the_record_that_it_saw)
{
    call(side, pass_gate, 0);
    call(side, note, 1);
    api->record(side, event);
    api->wait(other_side, event);
    call(other_side, note, 2);
    api->record(device->main, event);

    call(device->main, note, 0);
    call(device->main, open_gate, 0);
    cr_expect_eq(finish(other_side), PT_OK);
    expect_notes_in_order(3);
}

Test(streams, pass_work_round_through_one_event)
{
    pt_stream *ring[] = {side, other_side, side, device->main, other_side};
    for (int i = 0; i < PT_LENGTH(journal); i++) {
        pt_stream *stream = ring[i % PT_LENGTH(ring)];
        api->wait(stream, event);
        call(stream, note, i);
        api->record(stream, event);
    }
    cr_expect_eq(api->sync(device, event, &error), PT_OK);
    expect_notes_in_order(PT_LENGTH(journal));
}

Test(streams, the_first_failure_sticks_and_drops_later_ops_everywhere)
{
    call(side, note, 0);
    call(side, fail, 1);
    call(side, fail, 2);
    call(side, note, 1);
    api->record(side, event);
    pt_stream *streams[] = {device->main, other_side, side};
    for (int i = 0; i < PT_LENGTH(streams); i++) {
        api->wait(streams[i], event);
        call(streams[i], note, 1);
        error.message[0] = '\0';
        cr_expect_eq(finish(streams[i]), PT_ERR_RUN);
        cr_expect_str_eq(error.message, "failure 1");
    }
    expect_notes_in_order(1);
}

Test(streams, a_head_too_wide_for_scratch_is_an_error)
{
    pt_launch(device->main, &(pt_op){PT_OP_ATTENTION, .attention.head_width = 8193});
    cr_expect_eq(finish(device->main), PT_ERR_RUN);
    cr_expect(strstr(error.message, "8193") && strstr(error.message, "8192"), "%s", error.message);
}

Test(streams, values_too_wide_for_scratch_are_an_error)
{
    pt_launch(device->main,
              &(pt_op){PT_OP_ATTENTION, .attention = {.head_width = 8, .value_width = 8193}});
    cr_expect_eq(finish(device->main), PT_ERR_RUN);
    cr_expect(strstr(error.message, "8193"), "%s", error.message);
}

Test(streams, memory_is_zeroed_and_aligned_and_side_streams_can_fill_it)
{
    const int64_t counts[] = {0, 3, 1 << 20};
    for (int i = 0; i < PT_LENGTH(counts); i++) {
        void *memory = NULL;
        cr_assert_eq(api->alloc(device, PT_DEVICE_MEMORY, 8 * counts[i], &memory, &error), PT_OK);
        cr_expect_eq((uintptr_t)memory % 256, 0);
        pt_matrix halves = pt_matrix_of(memory, PT_F32, 2, counts[i]);
        pt_matrix first = pt_matrix_rows(halves, 0, 1), second = pt_matrix_rows(halves, 1, 1);
        pt_launch(side, &(pt_op){PT_OP_FILL, .fill = {first, .mean = 2}});
        pt_launch(side, &(pt_op){PT_OP_COPY, .copy = {second, first, true}});
        cr_assert_eq(finish(side), PT_OK);
        int64_t n_twos = 0;
        for (int64_t j = 0; j < 2 * counts[i]; j++)
            n_twos += ((float *)memory)[j] == 2;
        cr_expect_eq(n_twos, 2 * counts[i]);
    }
}

Test(streams, too_much_memory_is_an_error_that_says_how_much)
{
    void *memory = NULL;
    cr_expect_eq(api->alloc(device, PT_DEVICE_MEMORY, INT64_C(1) << 60, &memory, &error),
                 PT_ERR_RUN);
    cr_expect(strstr(error.message, "could not allocate 1"), "%s", error.message);
}

enum { N_RANKS = 64, SIDE = 160 };

/* Squares a matrix of ones and notes the last element. It cannot assert: it is not the test's
 * thread. */
static void *square_ones(void *corner)
{
    pt_device *own = NULL;
    pt_error err;
    void *memory = NULL;
    if (pt_cpu_open(&own, (pt_cpu_options){2, false, PT_ISA_BASELINE}, &err) != PT_OK)
        return NULL;
    if (own->api->alloc(own, PT_DEVICE_MEMORY, 2 * SIDE * SIDE * 4, &memory, &err) == PT_OK) {
        pt_matrix ones = pt_matrix_of(memory, PT_F32, SIDE, SIDE);
        pt_launch(own->main,
                  &(pt_op){PT_OP_FILL,
                           .fill = {pt_matrix_of(memory, PT_F32, 1, SIDE * SIDE), .mean = 1}});
        pt_launch(own->main, &(pt_op){PT_OP_MATMUL, .matmul = {pt_matrix_rows(ones, SIDE, SIDE),
                                                               .a = ones, .b = ones}});
        *(float *)corner = ((float *)memory)[2 * SIDE * SIDE - 1];
    }
    own->api->close(own);
    return NULL;
}

Test(devices, many_ranks_each_run_their_own_at_once)
{
    pthread_t threads[N_RANKS];
    float corners[N_RANKS] = {0};
    for (int i = 0; i < N_RANKS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, square_ones, &corners[i]), 0);
    for (int i = 0; i < N_RANKS; i++) {
        pthread_join(threads[i], NULL);
        cr_expect_eq(corners[i], SIDE);
    }
}
