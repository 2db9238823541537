/* What the parts of the plug-in see of the CUDA device, and of the C headers. */
#pragma once

#include <cuda_runtime_api.h>
/* This precedes the C headers, since it is C++ and must not first be seen inside extern "C". */
#include <math.h>

extern "C" {
#include "base/count.h"
#include "device/cuda/plugin.h"
}

namespace pt
{

/* A stream to launch on. Its device has been made current on the calling thread. */
struct queue {
    cudaStream_t stream;
    int n_multiprocessors; /* It serves speed alone: no result may depend on it. */
};

queue queue_of(pt_stream *stream);

/* Keeps the device's first error, as device.h describes. */
void fail(pt_device *device, pt_status status, const pt_error &err);
bool has_failed(pt_device *device);

/* A watcher looks after something that can hang a stream. While the host waits for the device, in
 * sync() or close(), it calls poll() again and again with the time waited so far. A poll that fails
 * has also made the stream able to end, and its error becomes the device's. close() calls release()
 * once the streams are idle and the graphs destroyed. */
struct watcher {
    virtual pt_status poll(double waited_s, pt_error *err) = 0;
    virtual void release() = 0;

  protected:
    ~watcher() = default;
};

void watch(pt_device *device, watcher *watching);

} // namespace pt
