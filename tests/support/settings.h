/* Configurations for tests, as overrides of tests/tiny.yaml. */
#pragma once

#include "config/config.h"

#define ORACLES SOURCE_ROOT "/tests/oracles"
#define TINY_FILE SOURCE_ROOT "/tests/tiny.yaml"
#define TINY_DATA " dataset.data_path=" ORACLES "/train/text.txt "

#define DISTOPT " ddp.use_distributed_optimizer=true "
#define FSDP1(strategy)                                                                            \
    " ddp.use_megatron_fsdp=true ddp.data_parallel_sharding_strategy=" #strategy " "
#define FSDP2 " ddp.use_megatron_fsdp=true ddp.megatron_fsdp_version=2 "
#define INSTANCES(n) " ddp.num_distributed_optimizer_instances=" #n " "
#define OUTER_OPTIM " ddp.outer_dp_sharding_strategy=optim "
#define HSDP FSDP2 INSTANCES(2)
#define HFSDP HSDP OUTER_OPTIM
#define TP(n) " model.tensor_model_parallel_size=" #n " "
#define CP(n) " model.context_parallel_size=" #n " "
#define PP(n) " model.pipeline_model_parallel_size=" #n " "
#define VPP(n) " model.virtual_pipeline_model_parallel_size=" #n " "
#define SP " model.sequence_parallel=true "
#define RECOMPUTE(method, n)                                                                       \
    " model.recompute_granularity=full model.recompute_method=" #method                            \
    " model.recompute_num_layers=" #n " "
#define SELECTIVE(modules)                                                                         \
    " model.recompute_granularity=selective model.recompute_modules=[" modules "] "
#define BUCKETS " ddp.bucket_size=4000 "
#define OVERLAP " ddp.overlap_grad_reduce=true ddp.overlap_param_gather=true "
#define NO_OVERLAP " ddp.overlap_grad_reduce=false ddp.overlap_param_gather=false "
#define BF16 " mixed_precision=bf16_mixed "
#define DROPOUT " model.hidden_dropout=0.2 model.attention_dropout=0.2 "
#define ITERATION_GRAPH                                                                            \
    " model.cuda_graph_impl=full_iteration rerun_state_machine.check_for_nan_in_loss=false "
#define BLOCK_GRAPHS " model.cuda_graph_impl=transformer_engine "
#define STEP_GRAPH " optimizer.optimizer_cuda_graph=true "
#define GPT2_LIKE                                                                                  \
    " model.normalization=LayerNorm model.activation_func=gelu model.gated_linear_unit=false "     \
    "model.position_embedding_type=learned_absolute model.add_bias_linear=true "                   \
    "model.share_embeddings_and_output_weights=true "

typedef struct {
    int ranks;
    const char *settings;
} layout;

/* Every way to shard, over one axis and over two, with the overlap settings left open. */
extern const layout layouts[];
extern const int n_layouts;

/* Each way to split the model, alone and with the others. They need these sizes. */
#define SPLITTABLE " model.num_layers=4 model.ffn_hidden_size=42 model.seq_length=12 "
extern const layout splits[];
extern const int n_splits;

/* `settings` are KEY=VALUE words between spaces. The test fails if the result is refused. */
const pt_config *load_config(const char *file, int ranks, const char *settings);
const pt_config *tiny_config(int ranks, const char *settings);
