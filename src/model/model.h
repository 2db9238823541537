/* A model is a list of blocks and the table of their tensors. */
#pragma once

#include "model/objective.h"

/* The first block turns tokens into the residual stream, and the last is the objective's head. */
typedef struct {
    const pt_objective *objective;
    pt_block *blocks;
    pt_tensor *tensors;
    int n_blocks, n_tensors;
    int first_trained; /* No block before this one has a trained tensor, or a backward pass. */
} pt_model;

pt_model pt_model_build(pt_arena *arena, const pt_config *config);

/* Whether one of optimizer.param_groups is the first to match some tensor. */
bool pt_model_uses_group(const pt_config *config, int index);

bool pt_model_has_adapters(const pt_config *config);

/* Count all parameters but routers' biases, and those of them that gradients train. */
int64_t pt_model_parameters(const pt_model *model);
int64_t pt_model_trained_parameters(const pt_model *model);
