/* Reads the weights of an exported folder. */
#pragma once

#include <stdint.h>

typedef struct {
    float *values;
    int64_t count;
} exported_tensor;

/* `folder` is in the scratch folder, and has a single model.safetensors. */
exported_tensor read_exported(const char *folder, const char *name);
