/* Streams, events and captures, as streams.cc and capture.cc share them. */
#pragma once

#include <map>
#include <thread>

#include "runtime.h"

namespace standin
{

/* For each branch of a capture, how many of its steps come before some point. */
using history = std::map<int, int64_t>;

/* Work, or else a wait for other branches. */
struct step {
    int branch;
    work_maker make;
    history after;
};

/* Each stream that takes part is a branch; the one that began it is branch 0. */
struct capture {
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    std::vector<cudaStream_t> branches;
    std::vector<step> steps;
    bool spoilt = false, ended = false;

    /* The latest work of NCCL's: its communicator, and the end of it on its branch. */
    const void *last_communicator = nullptr;
    int last_branch = 0;
    int64_t last_count = 0;
};

cudaError_t check_stream(cudaStream_t stream);

/* Names the mistake, and makes the capture fail at its end. */
cudaError_t spoil(capture &c, const char *mistake, cudaError_t code);
cudaError_t capture_work(cudaStream_t stream, const work_maker &make);
cudaError_t capture_wait(cudaStream_t stream, cudaEvent_t event);
cudaError_t forbid_captures_on(int gpu);

} // namespace standin

struct CUstream_st {
    std::shared_ptr<standin::lane> queue;
    std::thread::id creator;
    int64_t queried_at = -1;

    std::shared_ptr<standin::capture> capturing;
    int branch = 0;
    standin::history past;
};

struct CUevent_st {
    int gpu = 0;
    standin::mark point;
    bool queried = false;

    std::shared_ptr<standin::capture> captured;
    standin::history past;
    std::shared_ptr<double> reached_s; /* Null unless it keeps time, and NaN until reached. */
};
