/* Times ptrain's matrix product beside the libraries that this machine has, on one thread and the
 * models' shapes, as shares of the core's multiply-add peak. It is no test, and is built only on
 * request: bench-matmul [rounds]. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/count.h"
#include "device/cpu/cpu.h"

typedef void fortran_sgemm(const char *, const char *, const int *, const int *, const int *,
                           const float *, const float *, const int *, const float *, const int *,
                           const float *, float *, const int *);
typedef int dnnl_sgemm(char, char, int64_t, int64_t, int64_t, float, const float *, int64_t,
                       const float *, int64_t, float, float *, int64_t);

enum { OURS, OURS_BF16, OPENBLAS, BLIS, ONEDNN, N_CONTENDERS };

static const struct {
    const char *name, *file, *symbol;
} contenders[N_CONTENDERS] = {
    {.name = "ptrain"},
    {.name = "in bf16"},
    {"OpenBLAS", "libopenblas.so.0", "sgemm_"},
    {"BLIS", "libblis.so.4", "sgemm_"},
    {"oneDNN", "libdnnl.so.2", "dnnl_sgemm"},
};

static const struct {
    const char *name;
    int64_t tokens, inputs, outputs;
} layers[] = {
    {"Llama 3M qkv", 2048, 256, 768}, {"Llama 3M fc2", 2048, 704, 256},
    {"GPT-2 fc1", 1024, 768, 3072},   {"GPT-2 fc2", 1024, 3072, 768},
    {"GPT-2 head", 512, 768, 50257},  {"an expert", 128, 256, 192},
};

enum { MOST_ELEMENTS = 768 * 50304, N_PRODUCTS = 3 };

typedef struct {
    pt_device *device;
    void *functions[N_CONTENDERS];
    void *inputs[2][3], *output; /* x, the weight and y, in fp32 and in bf16. */
} bench;

/* Forward, the input's gradient, and the weight's, which is added to in fp32. */
static pt_matmul_op product_of(const bench *b, int layer, int product, bool is_bf16)
{
    pt_dtype dtype = is_bf16 ? PT_BF16 : PT_F32;
    int64_t tokens = layers[layer].tokens, n_in = layers[layer].inputs,
            n_out = layers[layer].outputs;
    pt_matrix x = pt_matrix_of(b->inputs[is_bf16][0], dtype, tokens, n_in);
    pt_matrix w = pt_matrix_of(b->inputs[is_bf16][1], dtype, n_out, n_in);
    pt_matrix y = {b->inputs[is_bf16][2], dtype, tokens, n_out, pt_round_up(n_out, 16)};
    pt_matrix dw = pt_matrix_of(b->output, PT_F32, n_out, n_in);
    pt_matmul_op ops[N_PRODUCTS] = {{y, x, w, .transpose_b = true},
                                    {x, y, w, .transpose_b = false},
                                    {dw, y, x, .addend = dw, .transpose_a = true}};
    ops[product].out.data = b->output;
    return ops[product];
}

static void multiply(const bench *b, int contender, const pt_matmul_op *op)
{
    int m = (int)op->out.rows, n = (int)op->out.cols,
        k = (int)(op->transpose_a ? op->a.rows : op->a.cols);
    int lda = (int)op->a.stride, ldb = (int)op->b.stride, ldc = (int)op->out.stride;
    char ta = op->transpose_a ? 'T' : 'N', tb = op->transpose_b ? 'T' : 'N';
    float one = 1, beta = op->addend.rows != 0;
    if (contender <= OURS_BF16)
        pt_launch(b->device->main, &(pt_op){PT_OP_MATMUL, .matmul = *op});
    else if (contender == ONEDNN)
        ((dnnl_sgemm *)b->functions[contender])(ta, tb, m, n, k, 1, op->a.data, lda, op->b.data,
                                                ldb, beta, op->out.data, ldc);
    else
        ((fortran_sgemm *)b->functions[contender])(&tb, &ta, &n, &m, &k, &one, op->b.data, &ldb,
                                                   op->a.data, &lda, &beta, op->out.data, &ldc);
}

/* The thread's own time, which other work on the machine disturbs less. */
static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool is_present(const bench *b, int contender)
{
    return contender <= OURS_BF16 || b->functions[contender];
}

/* Prints a row, and adds each contender's share to `means`. */
static void compare(const bench *b, int layer, int product, int rounds, double *means)
{
    static const char *const products[N_PRODUCTS] = {"forward", "to input", "to weight"};
    double best[N_CONTENDERS] = {0}, peak = 0;
    for (int round = 0; round < rounds; round++) {
        peak = fmax(peak, pt_cpu_peak_flops(PT_ISA_BEST));
        for (int c = 0; c < N_CONTENDERS; c++) {
            if (!is_present(b, c))
                continue;
            pt_op op = {PT_OP_MATMUL, .matmul = product_of(b, layer, product, c == OURS_BF16)};
            double began = thread_seconds(), flops = 0;
            for (; flops < 5e8; flops += pt_op_flops(&op))
                multiply(b, c, &op.matmul);
            best[c] = fmax(best[c], flops / (thread_seconds() - began));
        }
    }
    printf("  %-13s %-10s %8.1f", layers[layer].name, products[product], peak / 1e9);
    for (int c = 0; c < N_CONTENDERS; c++) {
        printf(" %9.2f", is_present(b, c) ? best[c] / peak : NAN);
        means[c] += best[c] / peak / (N_PRODUCTS * PT_LENGTH(layers));
    }
    putchar('\n');
}

static pt_status open_bench(bench *b, pt_error *err)
{
    setenv("OMP_NUM_THREADS", "1", true);
    setenv("OPENBLAS_NUM_THREADS", "1", true);
    for (int c = OPENBLAS; c < N_CONTENDERS; c++) {
        void *library = dlopen(contenders[c].file, RTLD_NOW | RTLD_LOCAL);
        b->functions[c] = library ? dlsym(library, contenders[c].symbol) : NULL;
    }
    PT_TRY(pt_cpu_open(&b->device, (pt_cpu_options){.threads = 1, .spin = true}, err));
    for (int i = 0; i < 6; i++) {
        void **data = &b->inputs[i / 3][i % 3];
        PT_TRY(b->device->api->alloc(b->device, PT_DEVICE_MEMORY, 4 * MOST_ELEMENTS, data, err));
        pt_matrix all = pt_matrix_of(*data, i / 3 ? PT_BF16 : PT_F32, 1, MOST_ELEMENTS);
        pt_launch(b->device->main, &(pt_op){PT_OP_FILL, .fill = {all, .std = 1, .key = i}});
    }
    return b->device->api->alloc(b->device, PT_DEVICE_MEMORY, 4 * MOST_ELEMENTS, &b->output, err);
}

int main(int argc, char **argv)
{
    bench b = {0};
    pt_error err;
    if (open_bench(&b, &err) != PT_OK) {
        fprintf(stderr, "bench-matmul: %s\n", err.message);
        return 1;
    }
    int rounds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 5;
    printf("  %-24s %8s", "the best of each's rounds", "GFLOP/s");
    for (int c = 0; c < N_CONTENDERS; c++)
        printf(" %9s", contenders[c].name);
    putchar('\n');
    double means[N_CONTENDERS] = {0};
    for (int layer = 0; layer < PT_LENGTH(layers); layer++)
        for (int product = 0; product < N_PRODUCTS; product++)
            compare(&b, layer, product, rounds, means);
    printf("  %-33s", "mean");
    for (int c = 0; c < N_CONTENDERS; c++)
        printf(" %9.2f", is_present(&b, c) ? means[c] : NAN);
    putchar('\n');
    b.device->api->close(b.device);
    return 0;
}
