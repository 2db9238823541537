/* Runs a kernel's blocks one after another, with a fiber for each thread. */
#pragma once

#include <cstdint>
#include <cuda_runtime_api.h>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace standin
{

struct kernel_call {
    const void *kernel;
    void (*invoke)(const void *kernel, const void *arguments);
    const void *arguments;
    size_t argument_bytes;
};

/* Copies the arguments. */
cudaError_t launch(const cudaLaunchConfig_t &config, const kernel_call &call);

/* Runs the block that blockIdx names. */
void run_block(const kernel_call &call, bool backwards);

/* Returns how many threads gave a true vote. All must come from the same line of source. */
int meet_block(bool vote, int line);

/* Returns what each lane in the mask gave. Lanes that have exited gave all ones. */
struct warp_values {
    uint64_t of[32];
    unsigned present;
};
const warp_values &meet_warp(unsigned mask, uint64_t value);
int lane_id();

} // namespace standin
