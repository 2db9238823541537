/* What the parts of the stand-ins share. Callers hold the lock, unless it says otherwise. */
#pragma once

#include <cuda_runtime_api.h>
#include <string>

#include "engine.h"
#include "standin.h"

/* Opens a function of the runtime: takes the lock, and returns the errors that any call may. */
#define ENTER()                                                                                    \
    const std::lock_guard held(standin::big_lock());                                               \
    TRY(standin::enter(__func__))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (const auto failure = (call))                                                           \
            return failure;                                                                        \
    } while (0)

/* For a caller's mistake, which is named on stderr. Each library has a reject() for its codes. */
#define REQUIRE(condition, code)                                                                   \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            standin::complain("%s needs %s", __func__, #condition);                                \
            return standin::reject(code);                                                          \
        }                                                                                          \
    } while (0)

namespace standin
{

/* devices.cc */

constexpr int no_gpu = -1, max_gpus = 16;

struct settings {
    int n_gpus, first_gpu, sm, driver, cublas;
    size_t gpu_bytes;
    bool side_first;
    std::string failing;
};

/* These need no lock. */
const settings &the_settings();
bool is_set_to_fail(const char *name);
int current_gpu();
int max_shared_bytes();
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);
[[noreturn]] __attribute__((format(printf, 1, 2))) void die(const char *format, ...);

standin_counts &counts();
cudaError_t enter(const char *function);
cudaError_t &gpu_fault(int gpu); /* Once set, the GPU's work is dropped and every call fails. */

/* Makes it the thread's last error. */
cudaError_t reject(cudaError_t code);
template <typename Code> Code reject(Code code)
{
    return code;
}

/* launch.cc */

/* Blocks are numbered from 1, through all launches. Only the engine's thread uses this. */
struct position {
    const void *kernel;
    uint32_t first_block, block;
};
extern position now_running;

/* memory.cc */

/* All device and pinned memory lies in one arena. Other addresses give -1. Needs no lock. */
constexpr size_t arena_bytes = size_t{1} << 38;
int64_t place_in_arena(const void *address);

/* Device memory faults when touched, except that of the GPU whose work is running. */
void open_memory(int gpu);
bool is_on_gpu(const void *start, size_t bytes, int gpu);

/* streams.cc */

/* A graph calls it again at each launch. */
using work_maker = std::function<std::vector<work>()>;

/* Queues work on a stream of the current GPU. */
cudaError_t enqueue(cudaStream_t stream, const work_maker &make);
cudaError_t enqueue_run(cudaStream_t stream, const std::function<void()> &run);
cudaError_t finish_stream(cudaStream_t stream);

/* capture.cc */

/* For a call that is unsafe during capture: fails, and spoils the captures that forbid it. */
cudaError_t forbid_in_capture(const char *function);

} // namespace standin
