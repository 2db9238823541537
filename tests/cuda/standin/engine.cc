/* The scheduler, and the thread of host functions. */
#include "engine.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <thread>
#include <utility>

#include "runtime.h"

namespace standin
{
namespace
{

using namespace std::chrono_literals;

struct engine {
    std::mutex lock;
    std::condition_variable_any has_work, progressed, has_call;
    std::vector<std::shared_ptr<lane>> lanes;
    std::deque<std::function<void()>> calls;
    int last_gpu = 0;
    bool started = false;
};

/* The engine is never destroyed, because its threads outlive main(). */
engine &the_engine()
{
    static auto *const one = new engine;
    return *one;
}

thread_local bool runs_host_functions;

bool want(const mark &point)
{
    if (reached(point) || point.of->n_wanted >= point.count)
        return false;
    point.of->n_wanted = point.count;
    return true;
}

/* Wanted work that is held up by an event makes that event's work wanted, and no more. */
void propagate_wants(const engine &e)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (const auto &l : e.lanes)
            if (l->n_wanted > l->n_done)
                changed |= want(l->items.front().after);
    }
}

bool want_what_peers_await(const engine &e)
{
    bool found = false;
    for (const auto &l : e.lanes) {
        int64_t count = l->n_done;
        for (const item &next : l->items)
            if (++count > l->n_wanted && next.what.awaited && next.what.awaited())
                found |= want({l, count});
    }
    return found;
}

bool may_run(const lane &l)
{
    const bool eager = the_settings().side_first && !l.is_main;
    if (l.items.empty() || (l.n_wanted <= l.n_done && !eager))
        return false;
    const item &next = l.items.front();
    return reached(next.after) && (!next.what.ready || gpu_fault(l.gpu) || next.what.ready());
}

/* Staying on one GPU saves opening and closing memory. */
std::shared_ptr<lane> choose(const engine &e)
{
    const auto merit = [&](const lane &l) {
        return 2 * (l.gpu == e.last_gpu) + (l.is_main != the_settings().side_first);
    };
    propagate_wants(e);
    std::shared_ptr<lane> best;
    for (const auto &l : e.lanes)
        if ((!best || merit(*l) > merit(*best)) && may_run(*l))
            best = l;
    return best;
}

void run_first(engine &e, lane &l)
{
    const std::function<void()> run = std::move(l.items.front().what.run);
    if (run && !gpu_fault(l.gpu)) {
        open_memory(l.gpu);
        e.lock.unlock();
        run();
        e.lock.lock();
    }
    e.last_gpu = l.gpu;
    l.items.pop_front();
    if (++l.n_done == l.n_wanted)
        e.progressed.notify_all();
}

void rest(engine &e)
{
    open_memory(no_gpu);
    const auto unused = [](const auto &l) { return l.use_count() == 1 && l->items.empty(); };
    e.lanes.erase(std::remove_if(e.lanes.begin(), e.lanes.end(), unused), e.lanes.end());
    e.progressed.notify_all();
    /* Peers in other processes cannot wake this thread. */
    if (std::any_of(e.lanes.begin(), e.lanes.end(), [](auto &l) { return !l->items.empty(); }))
        e.has_work.wait_for(e.lock, 500us);
    else
        e.has_work.wait(e.lock);
}

[[noreturn]] void schedule()
{
    engine &e = the_engine();
    e.lock.lock();
    for (;;) {
        if (const auto next = choose(e))
            run_first(e, *next);
        else if (!want_what_peers_await(e))
            rest(e);
    }
}

[[noreturn]] void call_host_functions()
{
    engine &e = the_engine();
    runs_host_functions = true;
    for (;;) {
        std::unique_lock held(e.lock);
        e.has_work.notify_one();
        e.has_call.wait(held, [&] { return !e.calls.empty(); });
        const auto call = std::move(e.calls.front());
        e.calls.pop_front();
        held.unlock();
        call();
    }
}

void demand(const mark &point)
{
    if (want(point))
        counts().waits++;
    the_engine().has_work.notify_one();
}

} // namespace

std::mutex &big_lock()
{
    return the_engine().lock;
}

std::shared_ptr<lane> new_lane(int gpu, bool is_main)
{
    engine &e = the_engine();
    if (!std::exchange(e.started, true)) {
        std::thread(schedule).detach();
        std::thread(call_host_functions).detach();
    }
    auto made = std::make_shared<lane>();
    made->gpu = gpu;
    made->is_main = is_main;
    return e.lanes.emplace_back(made);
}

void push(const std::shared_ptr<lane> &to, item next)
{
    if (next.what.awaited || (the_settings().side_first && !to->is_main))
        the_engine().has_work.notify_one();
    to->items.push_back(std::move(next));
}

mark end_of(const std::shared_ptr<lane> &of)
{
    return {of, of->n_done + static_cast<int64_t>(of->items.size())};
}

bool reached(const mark &point)
{
    return !point.of || point.of->n_done >= point.count;
}

void finish(const mark &point)
{
    demand(point);
    the_engine().progressed.wait(big_lock(), [point] { return reached(point); });
}

void nudge(const mark &point)
{
    demand(point);
    the_engine().progressed.wait_for(big_lock(), 20ms, [point] { return reached(point); });
}

void finish_gpu(int gpu)
{
    std::vector<mark> ends;
    for (const auto &l : the_engine().lanes)
        if (l->gpu == gpu)
            ends.push_back(end_of(l));
    for (const mark &end : ends)
        demand(end);
    for (const mark &end : ends)
        finish(end);
}

std::vector<work> host_function(std::function<void()> function)
{
    const auto returned = std::make_shared<std::atomic<bool>>(false);
    const auto hand_over = [function = std::move(function), returned] {
        const std::lock_guard held(big_lock());
        the_engine().calls.emplace_back([function, returned] {
            function();
            *returned = true;
        });
        the_engine().has_call.notify_one();
    };
    return {{hand_over}, {{}, [returned] { return returned->load(); }}};
}

bool in_host_function()
{
    return runs_host_functions;
}

} // namespace standin
