/* For the tests that show the stand-ins' own checks to fire. */
#pragma once

#include <criterion/criterion.h>
#include <csignal>
#include <cuda_runtime_api.h>
#include <functional>
#include <string>

#define assert_success(call) cr_assert_eq(call, 0, "%s failed", #call)

cudaStream_t new_stream();
cudaEvent_t new_event();
float *on_gpu(size_t count);
float *pinned(size_t count);

/* Waits for the stream. */
float value_at(const float *address, cudaStream_t stream);

/* Runs it in a child process, which must die saying `words`. Nothing may have started the stand-in
 * before, since its threads would not be in the child. */
void expect_death(const char *words, const std::function<void()> &mistake);
