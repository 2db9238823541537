/* Kernel launches: their limits, the order of their blocks, and their shared memory. */
#include <algorithm>
#include <cstring>
#include <link.h>
#include <map>

#include "fibers.h"
#include "runtime.h"

constexpr size_t guard_bytes = 1024;

namespace pt
{
/* What a kernel gets by `extern __shared__ T dynamic_shared[]`, declared in this namespace. */
alignas(1024) thread_local unsigned char dynamic_shared[(227 << 10) + guard_bytes];
} // namespace pt

struct tls_index {
    size_t module, offset;
};
extern "C" void *tls_address(tls_index *) asm("__tls_get_addr");

namespace standin
{

position now_running;

namespace
{

constexpr unsigned char poison = 0xff;
constexpr int default_shared_bytes = 48 << 10;

struct span {
    unsigned char *start;
    size_t bytes;
};

int &allowed_shared_bytes(const void *kernel)
{
    static auto *const all = new std::map<std::pair<int, const void *>, int>;
    return all->try_emplace({current_gpu(), kernel}, default_shared_bytes).first->second;
}

/* kernel.h turns __launch_bounds__ into one no-op for each warp, at the function's entry. */
unsigned max_threads_of(const void *kernel)
{
    const auto *code = static_cast<const unsigned char *>(kernel);
    if (memcmp(code, "\xf3\x0f\x1e\xfa", 4) == 0) /* endbr64 */
        code += 4;
    unsigned n_warps = 0;
    while (code[n_warps] == 0x90)
        n_warps++;
    return n_warps ? 32 * n_warps : 1024;
}

/* __shared__ variables are the only thread-local ones of the module that holds the kernel. */
span static_shared_of(const void *kernel)
{
    struct search {
        uintptr_t address;
        span found;
    } s = {reinterpret_cast<uintptr_t>(kernel), {}};
    const auto visit = [](dl_phdr_info *info, size_t, void *data) -> int {
        auto &[address, found] = *static_cast<search *>(data);
        bool holds = false;
        size_t bytes = 0;
        for (int i = 0; i < info->dlpi_phnum; i++) {
            const auto &part = info->dlpi_phdr[i];
            holds |=
                part.p_type == PT_LOAD && address - info->dlpi_addr - part.p_vaddr < part.p_memsz;
            bytes += part.p_type == PT_TLS ? part.p_memsz : 0;
        }
        tls_index first = {info->dlpi_tls_modid, 0};
        if (holds && bytes)
            found = {static_cast<unsigned char *>(tls_address(&first)), bytes};
        return holds;
    };
    dl_iterate_phdr(visit, &s);
    return s.found;
}

bool is_poison(const unsigned char *start, size_t bytes)
{
    return bytes == 0 || (*start == poison && memcmp(start, start + 1, bytes - 1) == 0);
}

void run_grid(const kernel_call &call, const cudaLaunchConfig_t &config)
{
    static unsigned n_grids;
    const span fixed = static_shared_of(call.kernel);
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    const uint64_t plane = uint64_t{gridDim.x} * gridDim.y, n_blocks = plane * gridDim.z;
    n_grids++;
    now_running = {call.kernel, now_running.block + 1, now_running.block};
    for (uint64_t i = 0; i < n_blocks; i++) {
        now_running.block++;
        /* Blocks run from both ends of the grid towards the middle. */
        const uint64_t at = (i + n_grids) % 2 ? n_blocks - 1 - i / 2 : i / 2;
        blockIdx = {unsigned(at % gridDim.x), unsigned(at % plane / gridDim.x),
                    unsigned(at / plane)};
        std::fill_n(fixed.start, fixed.bytes, poison);
        memset(pt::dynamic_shared, poison, config.dynamicSmemBytes + guard_bytes);
        run_block(call, (i + n_grids) / 2 % 2);
        if (!is_poison(pt::dynamic_shared + config.dynamicSmemBytes, guard_bytes))
            die("a kernel wrote past its %zu bytes of shared memory", config.dynamicSmemBytes);
    }
}

cudaError_t check_image()
{
    return reject(the_settings().sm < 80 ? cudaErrorNoKernelImageForDevice : cudaSuccess);
}

cudaError_t check_limits(const cudaLaunchConfig_t &config, const kernel_call &call)
{
    const dim3 grid = config.gridDim, block = config.blockDim;
    const uint64_t n_threads = uint64_t{block.x} * block.y * block.z;
    const size_t shared_limit = allowed_shared_bytes(call.kernel);
    if (config.numAttrs)
        die("launch attributes are not modelled");
    REQUIRE(grid.x > 0 && grid.y > 0 && grid.z > 0, cudaErrorInvalidConfiguration);
    REQUIRE(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535,
            cudaErrorInvalidConfiguration);
    REQUIRE(n_threads > 0 && n_threads <= 1024 && block.z <= 64, cudaErrorInvalidConfiguration);
    REQUIRE(n_threads <= max_threads_of(call.kernel), cudaErrorInvalidValue);
    REQUIRE(config.dynamicSmemBytes <= shared_limit, cudaErrorInvalidValue);
    REQUIRE(call.argument_bytes <= 32764, cudaErrorInvalidValue);
    return check_image();
}

} // namespace

cudaError_t launch(const cudaLaunchConfig_t &config, const kernel_call &call)
{
    const std::lock_guard held(big_lock());
    TRY(enter("cudaLaunchKernelEx"));
    TRY(check_limits(config, call));
    counts().kernels++;
    const auto frozen =
        std::make_shared<std::vector<max_align_t>>(call.argument_bytes / sizeof(max_align_t) + 1);
    memcpy(frozen->data(), call.arguments, call.argument_bytes);
    return enqueue_run(config.stream, [config, call, frozen, gpu = current_gpu()] {
        if (is_set_to_fail("kernel")) {
            const std::lock_guard faulting(big_lock());
            gpu_fault(gpu) = cudaErrorIllegalAddress;
            return;
        }
        run_grid({call.kernel, call.invoke, frozen->data(), call.argument_bytes}, config);
    });
}

} // namespace standin

using namespace standin;

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value)
{
    ENTER();
    TRY(check_image());
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize)
        die("function attribute %d is not modelled", attr);
    REQUIRE(value >= 0 && value <= max_shared_bytes(), cudaErrorInvalidValue);
    allowed_shared_bytes(func) = value;
    return cudaSuccess;
}
