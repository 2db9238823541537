#include "families/quantisation.h"

#include <math.h>
#include <strings.h>

#include "families/fields.h"

enum { DEFAULT_BLOCK = 128 };

static bool says(const json_t *value, const char *text)
{
    return json_is_string(value) && strcasecmp(json_string_value(value), text) == 0;
}

static const char *refusal(pt_arena *arena, const json_t *config, const char *name,
                           const char *wanted)
{
    return pt_arena_printf(arena, PT_QUANTISATION_FIELD "'s %s is %s, but ptrain expands only %s",
                           name, pt_field_text(arena, pt_field_of(config, name)), wanted);
}

/* Returns 0 for anything but a size. */
static int64_t block_side(const json_t *sizes, size_t index)
{
    double side = sizes ? json_number_value(json_array_get(sizes, index)) : DEFAULT_BLOCK;
    return side >= 1 && side <= INT32_MAX && side == floor(side) ? (int64_t)side : 0;
}

static const char *read_fp8(pt_quantisation *out, pt_arena *arena, const json_t *config)
{
    const json_t *format = pt_field_of(config, "fmt");
    if (format && !says(format, "e4m3"))
        return refusal(arena, config, "fmt", "e4m3");
    const json_t *scheme = pt_field_of(config, "activation_scheme");
    if (scheme && !says(scheme, "dynamic"))
        return refusal(arena, config, "activation_scheme", "dynamic");
    const json_t *sizes = json_object_get(config, "weight_block_size");
    *out = (pt_quantisation){.method = PT_FP8_BLOCKS,
                             .block_rows = block_side(sizes, 0),
                             .block_cols = block_side(sizes, 1)};
    if (!out->block_rows || !out->block_cols || json_array_size(sizes) > 2)
        return refusal(arena, config, "weight_block_size", "blocks of [rows, columns]");
    return NULL;
}

const char *pt_quantisation_read(pt_quantisation *out, pt_arena *arena, const json_t *root)
{
    *out = (pt_quantisation){.method = PT_UNQUANTISED};
    const json_t *config = pt_field_of(root, PT_QUANTISATION_FIELD);
    if (!pt_field_is_truthy(config))
        return NULL;
    const json_t *method = pt_field_of(config, "quant_method");
    if (says(method, "fp8"))
        return read_fp8(out, arena, config);
    if (!says(method, "mxfp4"))
        return refusal(arena, config, "quant_method", "fp8 and mxfp4");
    out->method = PT_MXFP4;
    return NULL;
}
