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

/* Blocks the side stream. Its hundredth poll fails, and frees the stream if it can. */
struct lost_peer final : pt::watcher {
    gpu g = {};
    bool can_abort = true, released = false;
    int n_polls = 0;
    std::atomic<bool> freed{false};

    void block()
    {
        cudaHostFn_t spin = [](void *self) {
            while (!static_cast<lost_peer *>(self)->freed)
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
        };
        cr_assert_eq(cudaLaunchHostFunc(pt::queue_of(g.side).stream, spin, this), cudaSuccess);
        pt::watch(g.device, this);
    }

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

void set_up()
{
    peer.g = open_gpu(0);
}

} // namespace

TestSuite(watchers, .init = set_up, .timeout = 120);

Test(watchers, end_a_wait_with_their_error_and_are_released_on_closing)
{
    peer.block();
    cr_expect_eq(finish(&peer.g, peer.g.side), PT_ERR_RUN);
    cr_expect_str_eq(peer.g.err.message, "lost a peer");
    peer.g.api->close(peer.g.device);
    cr_expect(peer.released);
}

Test(watchers, are_polled_while_closing)
{
    peer.block();
    peer.g.api->close(peer.g.device);
    cr_expect(peer.freed && peer.released);
}

Test(watchers, are_heard_even_when_the_work_has_ended)
{
    peer.n_polls = 100;
    pt::watch(peer.g.device, &peer);
    cr_expect_eq(peer.g.api->sync(peer.g.device, peer.g.event, &peer.g.err), PT_ERR_RUN);
    peer.g.api->close(peer.g.device);
}

Test(watchers, are_polled_before_launches_could_fill_the_drivers_queue)
{
    pt_matrix cell = new_cell(&peer.g);
    peer.block();
    order(&peer.g, peer.g.side, peer.g.main);
    for (int i = 0; i < 256; i++)
        set_cell(peer.g.main, cell, 1);
    cr_expect(pt::has_failed(peer.g.device));
    peer.g.api->close(peer.g.device);
}

Test(watchers, that_cannot_free_the_stream_do_not_hang_closing)
{
    peer.can_abort = false;
    peer.block();
    peer.g.api->close(peer.g.device);
    cr_expect(!peer.released);
    peer.freed = true;
}
