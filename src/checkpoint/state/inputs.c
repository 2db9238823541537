#include "checkpoint/state/inputs.h"

#include <string.h>

#include "checkpoint/foreign/chat_assets.h"
#include "checkpoint/format/folder.h"
#include "checkpoint/state/position.h"

/* A run that resumes from a checkpoint needs its base model's weights only under adapters. */
static bool has_checkpoints(const char *folder)
{
    pt_arena arena = {0};
    const pt_listed *listed;
    int count = 0;
    if (folder)
        pt_folder_list(&listed, &count, &arena, folder, &(pt_error){{0}});
    pt_arena_free(&arena);
    return count > 0;
}

pt_status pt_inputs_open(pt_inputs *inputs, const pt_plan *plan, pt_error *err)
{
    *inputs = (pt_inputs){.plan = plan};
    PT_TRY(pt_dataset_open(&inputs->dataset, plan->config, err));
    if (!plan->config->checkpoint.pretrained_checkpoint)
        return PT_OK;
    pt_status status = pt_hf_weights_open(&inputs->imported, plan->config, plan->model.tensors,
                                          plan->model.n_tensors, err);
    if (status == PT_OK || !(has_checkpoints(plan->config->checkpoint.save) ||
                             has_checkpoints(plan->config->checkpoint.load)))
        return status;
    pt_fault_note(&inputs->import_fault, status, err);
    *err = (pt_error){{0}};
    return PT_OK;
}

void pt_inputs_close(pt_inputs *inputs)
{
    pt_hf_weights_close(inputs->imported);
    if (inputs->dataset)
        pt_dataset_close(inputs->dataset);
}

pt_status pt_inputs_resume(const pt_inputs **out, pt_arena *arena, const pt_inputs *inputs,
                           const pt_reader *saved, pt_data_start start, pt_error *err)
{
    const pt_config *config = inputs->plan->config;
    pt_inputs *view = PT_NEW(arena, pt_inputs, 1);
    *view = *inputs;
    *out = view;
    pt_status status = PT_OK;
    if (start != PT_DATA_AFRESH && !config->validation.skip_train) {
        status = pt_position_continue(&view->dataset, &view->data_warning, arena, config,
                                      inputs->dataset, saved, start == PT_DATA_OF_OWN_RUN, err);
    } else if (saved->manifest.data_record) {
        pt_data_history past;
        status = pt_data_history_read(&past, arena, saved->manifest.data_record, err);
        if (status == PT_OK)
            view->dataset = pt_dataset_with_pad(arena, inputs->dataset, past.pad_id);
    }
    if (status != PT_OK)
        pt_error_context(err, "cannot go on from \"%s\"", saved->folder);
    return status;
}

const char *pt_inputs_record(pt_arena *arena, const pt_inputs *inputs)
{
    return pt_data_history_write(arena, pt_dataset_history(inputs->dataset));
}

pt_status pt_inputs_match_tokenizer(pt_assets *assets, pt_arena *arena, const pt_inputs *inputs,
                                    pt_error *err)
{
    const json_t *record = pt_dataset_examples_record(inputs->dataset);
    if (record)
        return pt_chat_assets_update(assets, arena, inputs->plan->config, record, err);
    PT_TRY(pt_chat_assets_adopt_grown(assets, arena, inputs->plan->config, err));
    const pt_corpus_tokenizers *corpus = pt_dataset_tokenizers(inputs->dataset);
    pt_tokenizer own = pt_assets_tokenizer(assets, arena, "the checkpoint");
    bool has_any_file = false;
    for (pt_tokenizer_file file = 0; file < PT_TOKENIZER_FILE_COUNT; file++)
        has_any_file |= own.files[file].data != NULL;
    if (pt_tokenizer_has_vocabulary(&own))
        return pt_corpus_tokenizers_check(corpus, &own, err);
    if (has_any_file || corpus->count == 0 || !corpus->config->checkpoint.save)
        return PT_OK;
    PT_TRY(pt_corpus_tokenizer_load(&own, arena, corpus->items, err));
    for (pt_tokenizer_file file = 0; file < PT_TOKENIZER_FILE_COUNT; file++)
        if (own.files[file].data)
            pt_assets_set(assets, arena, pt_tokenizer_file_names[file], own.files[file].data,
                          own.files[file].bytes);
    return PT_OK;
}

void pt_inputs_warn(pt_arena *arena, const pt_inputs *inputs)
{
    const char *warnings[] = {pt_dataset_warning(inputs->dataset, arena), inputs->data_warning};
    for (int i = 0; i < 2; i++)
        if (warnings[i])
            fprintf(stderr, "ptrain: warning: %s\n", warnings[i]);
}
