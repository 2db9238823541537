/* Importing the weights of a Hugging Face folder. */
#include <glob.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/count.h"
#include "checkpoint/hf_model.h"
#include "config/load.h"

static const pt_model_config gpt2 = {
    .family = "gpt2",
    .num_layers = 2,
    .hidden_size = 20,
    .ffn_hidden_size = 37,
    .vocab_size = 11,
    .max_position_embeddings = 1,
    .share_embeddings_and_output_weights = true,
};

static const pt_model_config llama = {
    .family = "llama",
    .num_layers = 11,
    .hidden_size = 6,
    .ffn_hidden_size = 10,
    .vocab_size = 11,
    .num_attention_heads = 4,
    .num_query_groups = 2,
    .kv_channels = 2,
    .qk_layernorm = true,
    .qkv_bias = true,
    .attention_output_bias = true,
    .mlp_bias = true,
};

static const pt_model_config deepseek = {
    .family = "deepseek_v3",
    .num_layers = 2,
    .hidden_size = 6,
    .vocab_size = 11,
    .num_attention_heads = 2,
    .latent = {.q_lora_rank = 7,
               .kv_lora_rank = 5,
               .qk_head_dim = 3,
               .qk_pos_emb_head_dim = 2,
               .v_head_dim = 4},
    .moe = {.n_experts = 12,
            .ffn_hidden_size = 5,
            .shared_hidden_size = 3,
            .has_expert_bias = true},
};

static hf_model *written(hf_model *model, const char *prefix)
{
    hf_model_write(model, "model.safetensors", prefix, 0, model->n_theirs);
    return model;
}

static pt_hf_weights *open_weights(const hf_model *model)
{
    pt_hf_weights *weights = NULL;
    pt_error err;
    assert_ok(pt_hf_weights_open(&weights, &model->config, model->ours, model->n_ours, &err), err);
    return weights;
}

/* Reads in pieces of `step` elements, each into a buffer with a guard at both ends. */
static float *read_tensor(const pt_hf_weights *weights, int tensor, int64_t count, int64_t step)
{
    float *values = PT_NEW(test_arena(), float, (size_t)count);
    for (int64_t first = 0; first < count; first += step) {
        size_t n = (size_t)pt_min(step, count - first);
        float *piece = PT_NEW(test_arena(), float, n + 2);
        pt_error err;
        assert_ok(pt_hf_weights_read(weights, tensor, first, (int64_t)n, piece + 1, &err), err);
        cr_assert(piece[0] == 0 && piece[n + 1] == 0);
        memcpy(values + first, piece + 1, n * sizeof(float));
    }
    return values;
}

static void expect_imported(const hf_model *model, int64_t step)
{
    pt_hf_weights *weights = open_weights(model);
    for (int t = 0; t < model->n_theirs; t++) {
        const hf_tensor *theirs = &model->theirs[t];
        if (theirs->tensor < 0)
            continue;
        int64_t count = pt_tensor_count(&model->ours[theirs->tensor]), n_wrong = 0;
        const float *got = read_tensor(weights, theirs->tensor, count, step) + theirs->first;
        for (int64_t r = 0; r < pt_max(theirs->rows, 1); r++)
            for (int64_t c = 0; c < theirs->cols; c++)
                n_wrong += theirs->values[r * theirs->cols + c] !=
                           got[theirs->transposed ? c * theirs->rows + r : r * theirs->cols + c];
        cr_expect_eq(n_wrong, 0, "%s is read wrongly", theirs->name);
    }
    pt_hf_weights_close(weights);
}

static const char *refusal(const hf_model *model)
{
    pt_hf_weights *weights = NULL;
    pt_error err = {{0}};
    cr_expect_eq(pt_hf_weights_open(&weights, &model->config, model->ours, model->n_ours, &err),
                 PT_ERR_INPUT);
    pt_hf_weights_close(weights);
    return text_of("%s", err.message);
}

Test(hf_weights, any_range_of_any_dtype_is_fused_and_transposed)
{
    static const char *const dtypes[] = {"F32", "BF16", "F16"};
    static const int64_t steps[] = {13, 53, INT32_MAX};
    for (int d = 0; d < PT_LENGTH(dtypes); d++)
        for (int s = 0; s < PT_LENGTH(steps); s++) {
            expect_imported(written(hf_model_new(gpt2, dtypes[d]), ""), steps[s]);
            expect_imported(written(hf_model_new(llama, dtypes[d]), "model."), steps[s]);
        }
}

Test(hf_weights, tensors_larger_than_the_buffers_are_read_whole)
{
    pt_model_config large = gpt2;
    large.ffn_hidden_size = large.vocab_size = 4500;
    hf_model *model = written(hf_model_new(large, "BF16"), "");
    expect_imported(model, 50001);
    expect_imported(model, INT32_MAX);
}

/* Takes the values of those tensors that the file holds, without the product's reader. */
static void load_values(hf_model *model, const char *path)
{
    const char *file = read_file(path, NULL), *name;
    uint64_t length;
    memcpy(&length, file, 8);
    json_t *header = json_loadb(file + 8, length, 0, NULL), *entry;
    json_object_del(header, "__metadata__");
    json_object_foreach (header, name, entry) {
        const char *dtype = "";
        int begin = 0, end = 0;
        json_unpack(entry, "{s:s, s:[ii]}", "dtype", &dtype, "data_offsets", &begin, &end);
        pt_dtype type = dtype[0] == 'B' ? PT_BF16 : dtype[1] == '1' ? PT_F16 : PT_F32;
        hf_tensor *theirs =
            hf_model_tensor(model, strstr(name, "lm_head") ? name : strchr(name, '.') + 1);
        cr_assert_eq(pt_max(theirs->rows, 1) * theirs->cols * pt_dtype_bytes(type), end - begin);
        for (int i = 0; i < (end - begin) / pt_dtype_bytes(type); i++)
            theirs->values[i] = (float)pt_dtype_load(type, file + 8 + length + begin, i);
    }
    json_decref(header);
}

Test(hf_weights, every_family_is_read_as_transformers_saved_it)
{
    glob_t folders;
    cr_assert_eq(glob(SOURCE_ROOT "/tests/oracles/train/*/", 0, NULL, &folders), 0);
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        cr_assert_eq(chdir(folders.gl_pathv[i]), 0);
        pt_config_request request = {.files = (const char *[]){"config.yaml"}, .n_files = 1};
        const pt_config *config = pt_config_load(test_arena(), &request, &(pt_findings){0});
        cr_assert(config, "%s", folders.gl_pathv[i]);
        hf_model *model = hf_model_new(config->model, "F32");
        model->config.checkpoint = config->checkpoint;
        glob_t files;
        cr_assert_eq(glob("model/*.safetensors", 0, NULL, &files), 0);
        for (size_t f = 0; f < files.gl_pathc; f++)
            load_values(model, files.gl_pathv[f]);
        globfree(&files);
        expect_imported(model, 5003);
    }
    globfree(&folders);
}

Test(hf_weights, experts_are_read_one_by_one_or_fused)
{
    hf_model *model = written(hf_model_new(deepseek, "BF16"), "model.");
    expect_imported(model, 13);
    expect_imported(model, 131);
    hf_model_fuse_experts(model);
    expect_imported(written(model, "model."), 131);
    hf_model_tensor(model, "layers.1.mlp.experts.down_proj")->n_fused = 6;
    expect_contains(refusal(written(model, "")), "[6, 12, 5], but the model needs [12, 6, 5]");

    model = hf_model_new(deepseek, "F32");
    hf_model_drop(model, "layers.1.mlp.experts.10.up_proj.weight");
    expect_contains(refusal(written(model, "")),
                    "experts.10.up_proj.weight\" of shape [5, 6] is missing\n");
}

Test(hf_weights, only_the_declared_prediction_layers_are_left_out)
{
    hf_model *model = hf_model_new(deepseek, "F32");
    hf_model_tensor(model, "layers.2.eh_proj.weight");
    expect_contains(refusal(written(model, "")), "layers.2.eh_proj.weight\" of shape [4] is extra");
    model->config.model.n_unused_layers = 1;
    hf_model_tensor(model, "layers.1.mlp.unused.weight")->cols = 0;
    expect_imported(written(model, ""), 1000);
    hf_model_tensor(model, "layers.3.eh_proj.weight");
    expect_contains(refusal(written(model, "")), "layers.3.eh_proj.weight\" of shape [4] is extra");
}

/* Matching them pair by pair would take a billion comparisons. */
Test(hf_weights, as_many_tensors_as_deepseek_v3_has_open_at_once)
{
    pt_model_config large = deepseek;
    large.num_layers = 60;
    large.moe.n_experts = 256;
    large.hidden_size = large.moe.ffn_hidden_size = 1;
    hf_model *model = written(hf_model_new(large, "BF16"), "model.");
    clock_t start = clock();
    pt_hf_weights_close(open_weights(model));
    cr_expect_gt(model->n_theirs, 46000);
    cr_expect_lt((double)(clock() - start) / CLOCKS_PER_SEC, 5);
}

static int64_t bytes_read_so_far(void)
{
    char line[64] = "";
    FILE *io = fopen("/proc/thread-self/io", "r");
    if (!io)
        cr_skip_test("this kernel does not count the bytes read");
    cr_assert_not_null(fgets(line, sizeof line, io));
    fclose(io);
    return strtoll(line + strlen("rchar:"), NULL, 10);
}

Test(hf_weights, a_tenth_of_each_tensor_takes_a_tenth_of_the_file)
{
    pt_model_config large = gpt2;
    large.hidden_size = large.ffn_hidden_size = large.vocab_size = 200;
    hf_model *model = written(hf_model_new(large, "F32"), "");
    int64_t before = bytes_read_so_far(), total = 0;
    pt_hf_weights *weights = open_weights(model);
    for (int t = 0; t < model->n_ours; t++) {
        int64_t count = pt_tensor_count(&model->ours[t]);
        float *values = PT_NEW(test_arena(), float, (size_t)count);
        pt_error err;
        assert_ok(pt_hf_weights_read(weights, t, count / 3, count / 10, values, &err), err);
        total += 4 * count;
    }
    pt_hf_weights_close(weights);
    cr_expect_lt(bytes_read_so_far() - before, total / 8);
}

Test(hf_weights, prefixes_and_stale_buffers_are_tolerated)
{
    static const char *const prefixes[] = {"transformer.", "module._orig_mod.transformer."};
    hf_model *model = hf_model_new(gpt2, "F32");
    hf_model_tensor(model, "h.0.attn.bias")->dtype = "BOOL";
    hf_model_tensor(model, "h.1.attn.masked_bias");
    for (int i = 0; i < PT_LENGTH(prefixes); i++)
        expect_imported(written(model, prefixes[i]), 1000);

    model = hf_model_new(llama, "F32");
    hf_model_tensor(model, "layers.0.self_attn.rotary_emb.inv_freq");
    hf_model_tensor(model, "rotary_emb.inv_freq");
    hf_model_tensor(model, "layers.3.mlp.up_proj.bias")->name =
        "layers.3._orig_mod.mlp.up_proj.bias";
    expect_imported(written(model, ""), 1000);
}

Test(hf_weights, a_tied_model_may_store_either_name_or_both_if_equal)
{
    pt_model_config config = gpt2;
    config.vocab_size = 2000;
    hf_model *model = hf_model_new(config, "F32");
    model->theirs[0].name = "lm_head.weight";
    expect_imported(written(model, ""), 1000);

    hf_tensor *embedding = hf_model_tensor(model, "wte.weight"), *head = &model->theirs[0];
    *embedding = *head;
    embedding->name = "wte.weight";
    head->dtype = "BF16";
    expect_imported(written(model, ""), 39000);

    enum { COUNT = 2000 * 20 };
    float *values = PT_NEW(test_arena(), float, COUNT);
    head->values = memcpy(PT_NEW(test_arena(), float, COUNT), head->values, COUNT * sizeof(float));
    head->values[COUNT - 1] = 0;
    pt_hf_weights *weights = open_weights(written(model, ""));
    pt_error err;
    cr_expect_eq(pt_hf_weights_read(weights, 0, 7, COUNT - 7, values, &err), PT_ERR_INPUT);
    expect_contains(err.message, "differs from \"wte.weight\" in row 1,999");
    expect_contains(err.message, "tie_word_embeddings");
    pt_hf_weights_close(weights);
}

Test(hf_weights, each_kind_of_misfit_is_named_and_counted)
{
    hf_model *model = hf_model_new(llama, "F32");
    hf_model_tensor(model, "score.weight");
    hf_model_tensor(model, "layers.11.input_layernorm.weight");
    hf_model_tensor(model, "layers.0.self_attn.k_proj.weight")->rows = 2;
    hf_model_tensor(model, "norm.weight")->dtype = "F8_E4M3";
    hf_model_drop(model, "layers.2.mlp.up_proj.weight");
    hf_model_drop(model, "layers.10.self_attn.k_norm.weight");
    hf_model_drop(model, "lm_head.weight");
    const char *message = refusal(written(model, "model."));
    expect_contains(message, scratch_path("model"));
    expect_contains(message,
                    "\"layers.2.mlp.up_proj.weight\" of shape [10, 6] is missing (and 2 more");
    expect_contains(message, "\"model.layers.11.input_layernorm.weight\" of shape [4] is extra");
    expect_contains(message, "for it (and 1 more");
    expect_contains(message, "k_proj.weight\" has shape [2, 6], but the model needs [4, 6]\n");
    expect_contains(message, "\"model.norm.weight\" is F8_E4M3");
}

Test(hf_weights, a_shape_with_the_right_count_is_still_refused)
{
    hf_model *model = hf_model_new(gpt2, "F32");
    hf_tensor *fc = hf_model_tensor(model, "h.1.mlp.c_fc.weight");
    fc->rows = 37;
    fc->cols = 20;
    hf_model_tensor(model, "ln_f.bias")->rows = 1;
    expect_contains(refusal(written(model, "")),
                    "[37, 20], but the model needs [20, 37] (and 1 more");
}

Test(hf_weights, a_tensor_that_the_family_lacks_is_named)
{
    hf_model *model = written(hf_model_new(gpt2, "F32"), "");
    model->ours[2].name = "decoder.layers.0.self_attention.q_layernorm.weight";
    expect_contains(refusal(model), model->ours[2].name);
}

static void write_index(const char *second_shard)
{
    write_text("model/model.safetensors.index.json",
               text_of("\xef\xbb\xbf{\"weight_map\": {\"a\": \"one\", \"b\": %s, \"c\": \"one\"}}",
                       second_shard));
}

Test(hf_folder, shards_may_be_links_as_in_the_hub_cache)
{
    hf_model *model = hf_model_new(llama, "F16");
    hf_model_write(model, "one", "model.", 0, 3); /* The first shard ends between q and k. */
    hf_model_write(model, "../blobs/2f", "model.", 3, model->n_theirs);
    cr_assert_eq(symlink("../blobs/2f", scratch_path("model/two")), 0);
    write_index("\"two\"");
    expect_imported(model, 53);

    hf_model_write(model, "one", "", 0, 4);
    expect_contains(refusal(model), "stored twice");
    unlink(scratch_path("blobs/2f"));
    expect_contains(refusal(model), "model/two\"");
}

Test(hf_folder, an_index_must_name_files_inside_the_folder)
{
    hf_model *model = hf_model_new(llama, "F32");
    hf_model_write(model, "one", "", 0, 3);
    hf_model_write(model, "../two", "", 3, model->n_theirs);
    const char *names[] = {"\"../two\"", "\"x/../../two\"", text_of("\"%s\"", scratch_path("two")),
                           "\"\"", "7"};
    for (int i = 0; i < PT_LENGTH(names); i++) {
        write_index(names[i]);
        expect_contains(refusal(model), "inside the folder");
    }
    write_index("}");
    expect_contains(refusal(model), "index.json\", line 1");
    write_text("model/model.safetensors.index.json", "[]");
    expect_contains(refusal(model), "weight_map");
}

Test(hf_folder, one_without_safetensors_gets_a_fix)
{
    hf_model *model = hf_model_new(llama, "F32");
    expect_contains(refusal(model), "neither model.safetensors nor");
    write_text("model/pytorch_model.bin", "PK");
    expect_contains(refusal(model), "save_pretrained");
}
