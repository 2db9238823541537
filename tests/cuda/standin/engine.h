/* Runs queued work on a thread of its own, one item at a time, in an unhelpful legal order.
 * Callers hold the lock. */
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace standin
{

struct work {
    std::function<void()> run; /* It is called without the lock, with its GPU's memory open. */
    std::function<bool()> ready = {};   /* Optional: whether it may start. */
    std::function<bool()> awaited = {}; /* Optional: whether a peer needs it to have run. */
};

struct lane;

/* The first `count` items of a lane. One with no lane has been reached. */
struct mark {
    std::shared_ptr<lane> of;
    int64_t count = 0;
};

struct item {
    work what;
    mark after;
};

/* The queue behind a stream, or behind one branch of a launched graph. */
struct lane {
    int gpu = 0;
    bool is_main = false;
    std::deque<item> items;
    int64_t n_done = 0, n_wanted = 0;
};

std::mutex &big_lock();

std::shared_ptr<lane> new_lane(int gpu, bool is_main);
void push(const std::shared_ptr<lane> &to, item next);
mark end_of(const std::shared_ptr<lane> &of);
bool reached(const mark &point);

/* Both let go of the lock while they wait. The second gives up after a moment. */
void finish(const mark &point);
void nudge(const mark &point);
void finish_gpu(int gpu);

/* Queues a call on the one thread that all host functions share, as the runtime is free to do. */
std::vector<work> host_function(std::function<void()> function);
bool in_host_function();

} // namespace standin
