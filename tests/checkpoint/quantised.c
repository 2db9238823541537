/* Expanding FP8 blocks and MXFP4, against values computed one at a time. */
#include <math.h>

#include "base/count.h"
#include "checkpoint/hf_model.h"

#define FP8 "{\"quantization_config\": {\"quant_method\": \"fp8\", \"weight_block_size\": [4, 3]}}"
#define MXFP4 "{\"quantization_config\": {\"quant_method\": \"mxfp4\"}}"

#define ENTRY(name, dtype, shape, begin, end)                                                      \
    "\"" name "\": {\"dtype\": \"" dtype "\", \"shape\": [" shape "], \"data_offsets\": [" #begin  \
    ", " #end "]}"
#define CODES ENTRY("lm_head.weight", "F8_E4M3", "6, 7", 24, 66)
#define SCALES(shape) ENTRY("lm_head.weight_scale_inv", "F32", shape, 0, 24)
#define EXPERTS "model.layers.0.mlp.experts.gate_up_proj"
#define BLOCKS(dtype) ENTRY(EXPERTS "_blocks", dtype, "2, 6, 2, 16", 0, 384)
#define EXPONENTS ENTRY(EXPERTS "_scales", "U8", "2, 6, 2", 384, 408)

static const pt_tensor head = {
    .name = "output_layer.weight", .rows = 6, .cols = 7, .n_segments = 1, .segments = {42}};
static const pt_tensor experts = {.name = "decoder.layers.0.mlp.experts.linear_fc1.weight",
                                  .rows = 12,
                                  .cols = 64,
                                  .n_experts = 2,
                                  .n_segments = 2,
                                  .segments = {192, 192}};

typedef struct {
    const pt_tensor *tensor;
    const char *family, *config, *header;
    uint8_t data[408];
    size_t bytes;
} release;

/* Both sides have a partial block at the edge. */
static release fp8_release(void)
{
    release r = {.tensor = &head,
                 .family = "deepseek_v3",
                 .config = FP8,
                 .header = "{" CODES "," SCALES("2, 3") "}",
                 .bytes = 66};
    memcpy(r.data, (float[]){2, 3, 5, 7, 11, 0.25f}, 24);
    for (int i = 0; i < 42; i++)
        r.data[24 + i] = (uint8_t)(i * 6);
    return r;
}

static release mxfp4_release(void)
{
    release r = {.tensor = &experts,
                 .family = "gpt_oss",
                 .config = MXFP4,
                 .header = "{" BLOCKS("U8") "," EXPONENTS "}",
                 .bytes = 408};
    for (int i = 0; i < 408; i++)
        r.data[i] = (uint8_t)(i < 384 ? i * 37 + i / 7 : (i - 384) * 9);
    return r;
}

/* Reads the whole tensor in pieces of `step` elements. */
static pt_status expand(const release *r, int64_t step, float *values, pt_error *err)
{
    write_text("model/config.json", r->config);
    write_safetensors("model/model.safetensors", r->header, r->data, r->bytes);
    pt_config config = {.model = {.family = r->family, .num_layers = 1},
                        .checkpoint.pretrained_checkpoint = scratch_path("model")};
    pt_hf_weights *weights;
    PT_TRY(pt_hf_weights_open(&weights, &config, r->tensor, 1, err));
    pt_status status = PT_OK;
    for (int64_t at = 0, count = pt_tensor_count(r->tensor); at < count && status == PT_OK;
         at += step)
        status = pt_hf_weights_read(weights, 0, at, pt_min(step, count - at), values + at, err);
    pt_hf_weights_close(weights);
    return status;
}

static float fp8_value(const release *r, int index)
{
    int code = r->data[24 + index], exponent = code >> 3 & 15;
    float scales[2][3],
        magnitude = ldexpf((float)(code % 8 + (exponent ? 8 : 0)), (exponent ? exponent : 1) - 10);
    memcpy(scales, r->data, sizeof scales);
    return (code & 128 ? -magnitude : magnitude) * scales[index / 7 / 4][index % 7 / 3];
}

/* Our three gates of an expert come first, and the file's are its even rows. */
static float mxfp4_value(const release *r, int index)
{
    static const float magnitudes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    int row = index / 64 % 6, at = (index / 384 * 6 + row % 3 * 2 + row / 3) * 64 + index % 64;
    int code = r->data[at / 2] >> at % 2 * 4 & 15;
    return ldexpf(code & 8 ? -magnitudes[code % 8] : magnitudes[code],
                  r->data[384 + at / 32] - 127);
}

static void expect_expanded(release r, float (*want)(const release *r, int index))
{
    static const int64_t steps[] = {1, 5, 77, 768};
    for (int s = 0; s < PT_LENGTH(steps); s++) {
        float values[768];
        pt_error err;
        assert_ok(expand(&r, steps[s], values, &err), err);
        for (int i = 0; i < pt_tensor_count(r.tensor); i++)
            cr_assert_eq(values[i], want(&r, i), "element %d is %g, not %g", i, values[i],
                         want(&r, i));
    }
}

Test(quantised, any_range_of_fp8_blocks_is_code_times_scale)
{
    expect_expanded(fp8_release(), fp8_value);
}

Test(quantised, any_range_of_mxfp4_experts_comes_gate_first)
{
    expect_expanded(mxfp4_release(), mxfp4_value);
}

Test(quantised, a_multimodal_models_other_parts_are_left_out)
{
    release r = fp8_release();
    r.header =
        "{" CODES "," SCALES("2, 3") "," ENTRY("model.vision_tower.x", "F32", "1", 66, 70) "}";
    r.bytes = 70;
    float values[42];
    pt_error err;
    cr_expect_eq(expand(&r, 42, values, &err), PT_ERR_INPUT);
    expect_contains(err.message, "vision_tower.x\" of shape [1] is extra");
    r.family = "gemma3_text";
    assert_ok(expand(&r, 42, values, &err), err);
}

static void expect_refused(release r, const char *cause)
{
    float values[768];
    pt_error err = {{0}};
    cr_expect_eq(expand(&r, 768, values, &err), PT_ERR_INPUT, "%s", cause);
    expect_contains(err.message, cause);
}

static release with_header(release r, const char *header)
{
    r.header = header;
    return r;
}

Test(quantised, damage_is_refused_by_the_tensors_name)
{
    release fp8 = fp8_release(), mxfp4 = mxfp4_release();
    expect_refused(with_header(fp8, "{" CODES "," SCALES("3, 2") "}"), "needs [2, 3]");
    expect_refused(with_header(fp8, "{" CODES "," ENTRY("x", "F32", "6", 0, 24) "}"),
                   "weight_scale_inv\" of shape [2, 3] is missing");
    expect_refused(with_header(mxfp4, "{" BLOCKS("I8") "," EXPONENTS "}"), "must be U8");
    expect_refused(with_header(mxfp4, "{" BLOCKS("U8") "," ENTRY("x", "U8", "24", 384, 408) "}"),
                   "_scales\" of shape [2, 6, 2] is missing");
    release cut = with_header(
        fp8, "{" ENTRY("lm_head.weight", "F8_E4M3", "6, 7", 24, 60) "," SCALES("2, 3") "}");
    cut.bytes = 60;
    expect_refused(cut, "36 bytes for 42 elements");

    fp8.data[24 + 9] = 0x7f;
    expect_refused(fp8, "element 9 of tensor \"lm_head.weight\"");
    mxfp4.data[400] = 255;
    expect_refused(mxfp4, "is not finite");
    fp8.config = mxfp4.config = "{}";
    expect_refused(fp8, "is F8_E4M3");
    expect_refused(mxfp4, "gate_up_proj\" of shape [2, 64, 6] is missing");
}
