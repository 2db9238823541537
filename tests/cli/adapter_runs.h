/* Quick runs with adapters, on a copy of an oracle's model in the folder "base". */
#pragma once

#include "cli/saving.h"

#define ON_BASE                                                                                    \
    PTRAIN " run base.yaml" TINY_DATA "logger.metrics_path=metrics.jsonl --device cpu --threads "  \
           "1 "
#define EXPORT PTRAIN " export "

/* B starts away from zero, so that a misplaced factor shows in the loss. */
#define LORA " peft.dim=4 peft.alpha=6 peft.lora_B_init_method=normal "
#define FROM_SAVED " checkpoint.load=saved checkpoint.finetune=true "

/* Writes base.yaml too. */
void copy_base(const char *oracle);

/* The loss of the first update of a run that saves nothing. */
double first_loss(const char *settings);

/* Only the order of sums in fp32 may differ. */
#define expect_loss(settings, want)                                                                \
    cr_expect_float_eq(first_loss(settings) / (want), 1, 1e-6, "%s", (const char *)(settings))

/* Flips a low bit in the last element of a safetensors file of fp32. */
void nudge_last_value(const char *name);
