/* Short forms of the runtime's calls, and a way to watch the stand-ins abort. */
#include "rules.h"

#include <cstdlib>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* Criterion's assertions cannot be made from a child process. */
static void must(cudaError_t status)
{
    if (status != cudaSuccess)
        abort();
}

cudaStream_t new_stream()
{
    cudaStream_t stream = nullptr;
    must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

cudaEvent_t new_event()
{
    cudaEvent_t event = nullptr;
    must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

float *on_gpu(size_t count)
{
    void *memory = nullptr;
    must(cudaMalloc(&memory, count * sizeof(float)));
    return static_cast<float *>(memory);
}

float *pinned(size_t count)
{
    void *memory = nullptr;
    must(cudaMallocHost(&memory, count * sizeof(float)));
    return static_cast<float *>(memory);
}

float value_at(const float *address, cudaStream_t stream)
{
    float value = 0;
    must(cudaMemcpyAsync(&value, address, sizeof value, cudaMemcpyDeviceToHost, stream));
    return value;
}

void expect_death(const char *words, const std::function<void()> &mistake)
{
    int ends[2], status = 0;
    assert_success(pipe(ends));
    const pid_t child = fork();
    if (child == 0) {
        const rlimit no_core = {};
        setrlimit(RLIMIT_CORE, &no_core);
        dup2(ends[1], STDERR_FILENO);
        alarm(60);
        mistake();
        cudaDeviceSynchronize();
        _exit(0);
    }
    close(ends[1]);
    std::string said;
    for (char c; read(ends[0], &c, 1) == 1;)
        said += c;
    close(ends[0]);
    waitpid(child, &status, 0);
    cr_expect(status != 0 && said.find(words) != said.npos, "no death with \"%s\" (status %d): %s",
              words, status, said.c_str());
}
