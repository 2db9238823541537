/* The keys that size the mesh. */
#pragma once

#define TP_KEY "model.tensor_model_parallel_size"
#define CP_KEY "model.context_parallel_size"
#define PP_KEY "model.pipeline_model_parallel_size"
#define VPP_KEY "model.virtual_pipeline_model_parallel_size"
#define EP_KEY "model.expert_model_parallel_size"
#define ETP_KEY "model.expert_tensor_parallel_size"
#define GROUP_KEY "model.microbatch_group_size_per_vp_stage"
#define INSTANCES_KEY "ddp.num_distributed_optimizer_instances"
#define MESH_KEYS TP_KEY " " CP_KEY " " PP_KEY
