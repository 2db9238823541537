/* A stream that hangs, as under a collective whose peer is lost, must not hang the host. */
#include <atomic>
#include <criterion/criterion.h>
#include <thread>

#include "context.h"

extern "C" {
#include "cuda/device/gpu.h"
}

namespace
{

gpu g;
bool can_abort = true, released;
int n_polls;
std::atomic<bool> freed;

/* Its hundredth poll fails, and frees the blocked stream if it can. */
struct lost_peer final : pt::watcher {
    pt_status poll(double, pt_error *err) override
    {
        if (++n_polls < 100)
            return PT_OK;
        freed = can_abort;
        return pt_fail(err, PT_ERR_RUN, "lost a peer");
    }

    void release() override
    {
        released = true;
    }
} peer;

void block_side_stream()
{
    cudaHostFn_t spin = [](void *) {
        while (!freed)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    };
    cr_assert_eq(cudaLaunchHostFunc(pt::queue_of(g.side).stream, spin, nullptr), cudaSuccess);
}

void set_up()
{
    g = open_gpu(0);
    pt::watch(g.device, &peer);
}

} // namespace

TestSuite(watchers, .init = set_up, .timeout = 120);

Test(watchers, end_a_wait_with_their_error_and_are_released_on_closing)
{
    block_side_stream();
    cr_expect_eq(finish(&g, g.side), PT_ERR_RUN);
    cr_expect_str_eq(g.err.message, "lost a peer");
    g.api->close(g.device);
    cr_expect(released);
}

Test(watchers, are_polled_while_closing)
{
    block_side_stream();
    g.api->close(g.device);
    cr_expect(freed && released);
}

Test(watchers, are_heard_even_when_the_work_has_ended)
{
    n_polls = 100;
    cr_expect_eq(g.api->sync(g.device, g.event, &g.err), PT_ERR_RUN);
    g.api->close(g.device);
}

Test(watchers, are_polled_before_launches_could_fill_the_drivers_queue)
{
    pt_matrix cell = new_cell(&g);
    block_side_stream();
    order(&g, g.side, g.main);
    for (int i = 0; i < 256; i++)
        set_cell(g.main, cell, 1);
    cr_expect(pt::has_failed(g.device));
    g.api->close(g.device);
}

Test(watchers, that_cannot_free_the_stream_do_not_hang_closing)
{
    can_abort = false;
    block_side_stream();
    g.api->close(g.device);
    cr_expect(!released);
    freed = true;
}
