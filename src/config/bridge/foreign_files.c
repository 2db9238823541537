#include "config/bridge/foreign_files.h"

#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "config/bridge/saved_run.h"
#include "config/words.h"

#define SAVED_FIX                                                                                  \
    "Name the " PT_SAVED_SETTINGS " that Megatron-Bridge saves in each update's folder."
#define SECTIONS_FIX                                                                               \
    "Write them under Megatron-Bridge's sections, starting from a recipe in configs/. `ptrain "    \
    "keys` lists the keys."

pt_foreign_file pt_foreign_file_at(pt_settings *s, const char *path)
{
    if (pt_file_exists(FORMAT("%s/" PT_SAVED_SETTINGS, path)))
        return (pt_foreign_file){.what = "the folder of one of Megatron's checkpoints",
                                 .fix = FORMAT("Name %s/" PT_SAVED_SETTINGS ".", path)};
    if (pt_file_has_suffix(path, ".pt") || pt_file_has_suffix(path, ".distcp") ||
        pt_file_has_suffix(path, "/.metadata"))
        return (pt_foreign_file){.what = "state that PyTorch saved, and no configuration",
                                 .fix = SAVED_FIX};
    return (pt_foreign_file){0};
}

pt_foreign_file pt_foreign_file_of(const pt_node *root)
{
    static const struct {
        const char *keys; /* The file has all of these keys. */
        pt_foreign_file file;
    } kinds[] = {
        {"sharded_backend common_backend",
         {"the index of one of Megatron's checkpoints, and no configuration", SAVED_FIX}},
        {"model_type vocab_size",
         {"a Hugging Face config.json", "Name its folder in checkpoint.pretrained_checkpoint."}},
        {"language_model model_parallel", {"a file of Megatron-LM's --yaml-cfg", SECTIONS_FIX}},
        {"num_layers encoder_seq_length micro_batch_size",
         {"a flat list of Megatron-LM's or NeMo's arguments", SECTIONS_FIX}},
        {"trainer exp_manager", {"a configuration for NeMo 1", SECTIONS_FIX}},
    };
    for (int i = 0; i < PT_LENGTH(kinds); i++) {
        int n_missing = 1;
        for (const char *at = kinds[i].keys; (at = strchr(at, ' ')); at++)
            n_missing++;
        for (int k = 0; k < root->count; k++)
            n_missing -= pt_words_have(kinds[i].keys, root->items[k].key);
        if (n_missing == 0)
            return kinds[i].file;
    }
    return (pt_foreign_file){0};
}
