#include "config/bridge/other_trainers.h"

#include "base/count.h"
#include "config/words.h"

#define BATCH_KEY "train.global_batch_size"

/* clang-format off */
static const pt_foreign_name names[] = {
    {.names = "peft.r peft.rank lora.r lora.rank lora.dim lora_r lora_rank", .key = "peft.dim"},
    {.names = "lora_alpha lora.alpha", .key = "peft.alpha"},
    {.names = "lora_dropout lora.dropout", .key = "peft.dropout"},
    {.names = "lora_target_modules lora.target_modules", .key = "peft.target_modules"},
    {.names = "use_peft peft.enabled lora.enabled",
     .advice = "Remove it. Any peft key turns adapters on, such as peft.dim."},
    {.names = "task_type peft_type", .advice = "Remove it. Adapters are LoRA, on a causal model."},
    {.names = "init_lora_weights",
     .advice = "Remove it. PEFT's default is peft.lora_A_init_method=kaiming."},
    {.names = "layers_to_transform layers_pattern",
     .advice = "Name the layers in peft.target_modules, as in \"*.layers.3.*\"."},
    {.names = "model_name_or_path base_model_name_or_path",
     .key = "checkpoint.pretrained_checkpoint"},
    {.names = "output_dir", .key = "checkpoint.save"},
    {.names = "data_files train_file", .key = "dataset.dataset_root"},
    {.names = "max_length max_seq_length", .key = "model.seq_length"},
    {.names = "num_train_epochs", .key = "train.num_epochs"},
    {.names = "learning_rate", .key = "optimizer.lr"},
    {.names = "warmup_ratio", .key = "scheduler.lr_warmup_fraction"},
    {.names = "lr_scheduler_type", .key = "scheduler.lr_decay_style"},
    {.names = "max_grad_norm", .key = "optimizer.clip_grad"},
    {.names = "per_device_train_batch_size gradient_accumulation_steps", .key = BATCH_KEY,
     .advice = "Set " BATCH_KEY " to the examples of a whole update, over all ranks."},
    {.names = "gradient_checkpointing", .key = "model.recompute_granularity"},
    {.names = "packing padding_free", .advice = "Remove it. Every update's examples are packed."},
    {.names = "assistant_only_loss completion_only_loss",
     .advice = "Remove it. Only replies are targets, unless dataset.preprocessing.loss_mode=full."},
    {.names = "loss_type", .advice = "Remove it. dpo.beta trains with the sigmoid loss."},
};
/* clang-format on */

const pt_foreign_name *pt_other_trainers_find(const char *key)
{
    const char *dot = strrchr(key, '.');
    for (int i = 0; i < PT_LENGTH(names); i++)
        if (pt_words_have(names[i].names, key) || (dot && pt_words_have(names[i].names, dot + 1)))
            return &names[i];
    return NULL;
}
