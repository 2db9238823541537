/* A block's threads as fibers. Each warp runs as far as it can before the next starts, and each
 * lane likewise, so that a missing barrier shows. */
#include "fibers.h"

#include <algorithm>
#include <sys/mman.h>

#include "runtime.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

/* swapcontext makes a system call, which is ten times the cost of all else. */
extern "C" void standin_switch(void **save, void *resume);
asm(R"(
    .pushsection .text
    .hidden standin_switch
    .globl standin_switch
standin_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .popsection
)");

namespace standin
{
namespace
{

constexpr int max_threads = 1024;
/* The odd part keeps the stacks in different cache sets. */
constexpr size_t stack_bytes = (128 << 10) + 320;

enum class state { fresh, runnable, at_warp, at_block, exited };

struct fiber {
    state now;
    uint3 index;
    void *stack_pointer;
    char *stack;
    uint64_t value;
    unsigned mask;
    int line;
};

/* Only the engine's thread runs kernels. */
fiber fibers[max_threads], *running;
warp_values met;
char *free_stacks[max_threads];
int n_free_stacks, n_votes;
void *scheduler;
const kernel_call *kernel;

void make_stacks()
{
    char *all = static_cast<char *>(mmap(nullptr, max_threads * stack_bytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (all == MAP_FAILED)
        die("cannot map stacks for fibers");
    for (char *&top : free_stacks)
        top = all += stack_bytes;
    n_free_stacks = max_threads;
}

void yield(state next)
{
    running->now = next;
    standin_switch(&running->stack_pointer, scheduler);
}

void thread_main()
{
    kernel->invoke(kernel->kernel, kernel->arguments);
    free_stacks[n_free_stacks++] = running->stack;
    yield(state::exited);
}

void resume(fiber &f)
{
    if (f.now == state::fresh) {
        f.stack = free_stacks[--n_free_stacks];
        /* Six registers, where to jump, and the return address that a call would have left. */
        void **frame = reinterpret_cast<void **>(f.stack) - 8;
        frame[6] = reinterpret_cast<void *>(thread_main);
        frame[7] = nullptr;
        f.stack_pointer = frame;
    }
    running = &f;
    threadIdx = f.index;
    standin_switch(&scheduler, f.stack_pointer);
}

/* Lets the lanes that `mask` names go on, if all have come. */
bool release_lanes(fiber *lanes, int n_lanes, unsigned mask)
{
    unsigned present = 0;
    for (int i = 0; i < n_lanes; i++) {
        if (!(mask >> i & 1) || lanes[i].now == state::exited)
            continue;
        if (lanes[i].now != state::at_warp || lanes[i].mask != mask)
            return false;
        present |= 1U << i;
    }
    met.present = present;
    for (int i = 0; i < 32; i++) {
        met.of[i] = present >> i & 1 ? lanes[i].value : ~uint64_t{0};
        if (present >> i & 1)
            lanes[i].now = state::runnable;
    }
    return true;
}

bool release_some_lanes(fiber *lanes, int n_lanes)
{
    bool waiting = false;
    for (int i = 0; i < n_lanes; i++) {
        if (lanes[i].now != state::at_warp)
            continue;
        if (release_lanes(lanes, n_lanes, lanes[i].mask))
            return true;
        waiting = true;
    }
    if (waiting)
        die("lanes of a warp wait for others in their mask that never come");
    return false;
}

void run_warp(fiber *lanes, int n_lanes, bool backwards)
{
    do {
        for (int i = 0; i < n_lanes; i++) {
            fiber &f = lanes[backwards ? n_lanes - 1 - i : i];
            if (f.now == state::fresh || f.now == state::runnable)
                resume(f);
        }
    } while (release_some_lanes(lanes, n_lanes));
}

/* Returns false once all threads have exited. */
bool release_block(int n_threads)
{
    const fiber first = fibers[0];
    n_votes = 0;
    for (int i = 0; i < n_threads; i++) {
        fiber &f = fibers[i];
        if (f.now != first.now || (f.now == state::at_block && f.line != first.line))
            die("threads 0 and %d of a block diverge at the barrier on line %d", i,
                f.now == state::at_block ? f.line : first.line);
        n_votes += f.value != 0;
        f.now = state::runnable;
    }
    return first.now == state::at_block;
}

} // namespace

void run_block(const kernel_call &call, bool backwards)
{
    if (!free_stacks[0])
        make_stacks();
    kernel = &call;
    int n_threads = 0;
    for (unsigned z = 0; z < blockDim.z; z++)
        for (unsigned y = 0; y < blockDim.y; y++)
            for (unsigned x = 0; x < blockDim.x; x++, n_threads++) {
                fibers[n_threads].now = state::fresh;
                fibers[n_threads].index = {x, y, z};
            }
    const int n_warps = (n_threads + 31) / 32;
    do {
        for (int i = 0; i < n_warps; i++) {
            const int first = 32 * (backwards ? n_warps - 1 - i : i);
            run_warp(fibers + first, std::min(32, n_threads - first), backwards);
        }
    } while (release_block(n_threads));
}

int meet_block(bool vote, int line)
{
    running->value = vote;
    running->line = line;
    yield(state::at_block);
    return n_votes;
}

const warp_values &meet_warp(unsigned mask, uint64_t value)
{
    if (!(mask >> lane_id() & 1))
        die("lane %d is not in its own mask %08x", lane_id(), mask);
    running->mask = mask;
    running->value = value;
    yield(state::at_warp);
    return met;
}

int lane_id()
{
    return (running - fibers) % 32;
}

} // namespace standin
