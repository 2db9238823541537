/* One random instance of an op, or of a forward op and its backward: operands with odd strides and
 * addresses, in one block of memory whose other bytes are guards. */
#pragma once

#include "base/count.h"
#include "device/cpu/cpu.h"

typedef enum { ALL_F32, ALL_BF16, ALL_F16, MIXED_TYPES, ALL_F64 } type_mix;

typedef struct {
    pt_matrix input, gradient;
    bool added; /* To what `gradient` held. */
} trial_gradient;

typedef struct trial trial;

/* Fails the test unless the outputs are right, given a snapshot from before the op. */
typedef void trial_judge(const trial *t, char *before, const char *what);

struct trial {
    uint64_t seed, n_draws;
    type_mix types;
    bool tiny;    /* Sizes for which a finite difference of every input is affordable. */
    bool aligned; /* Every row of every matrix starts on 16 bytes. */
    const int64_t *chosen_sizes; /* If set, the sizes to take in turn instead of drawing them. */

    char *memory;
    int64_t bytes;
    pt_matrix outputs[12];
    int n_outputs;
    pt_op ops[2];
    int n_ops;
    double tolerance;     /* Relative to the largest result. */
    double gpu_tolerance; /* Where tensor cores make it larger. */
    trial_judge *judge;   /* If set, it stands in for the reference. */

    /* The first op makes `result`; the last, given `dresult`, makes the gradients. */
    pt_matrix result, dresult;
    trial_gradient gradients[8];
    int n_gradients;
};

typedef struct {
    const char *name;
    void (*build)(trial *t);
    int n_seeds;
} op_case;

extern const op_case op_cases[];
extern const int n_op_cases;

/* A seed gives the same sizes, choices and values under ALL_F32 and ALL_F64. */
trial trial_build(const op_case *of, uint64_t seed, type_mix types, bool tiny);
void trial_free(trial *t);

int64_t trial_below(trial *t, int64_t bound);
bool trial_flip(trial *t);
pt_dtype trial_type(trial *t);

/* One of the sizes, or from 2 to 5 in a tiny trial. */
int64_t trial_size(trial *t, const int64_t *sizes, int64_t n_sizes);
#define SIZE(t, ...) trial_size(t, (int64_t[]){__VA_ARGS__}, PT_LENGTH(((int64_t[]){__VA_ARGS__})))

void *trial_bytes(trial *t, int64_t bytes);

/* Values spread evenly over (-1, 1), which the ops must leave alone. */
pt_matrix trial_input(trial *t, pt_dtype dtype, int64_t rows, int64_t cols);
/* NaN until an op writes it. */
pt_matrix trial_output(trial *t, pt_dtype dtype, int64_t rows, int64_t cols);
/* Lets the ops change an input. */
pt_matrix trial_changes(trial *t, pt_matrix m);

/* Fails the test unless the device opens. */
pt_device *open_cpu(pt_isa isa, int threads);

/* Runs the op to its end with a guarded workspace full of NaN. */
void run_on(pt_device *device, pt_op op);
