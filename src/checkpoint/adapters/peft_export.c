#include "checkpoint/adapters/peft_export.h"

#include <math.h>

#include "base/count.h"
#include "checkpoint/adapters/merged.h"
#include "checkpoint/adapters/peft_modules.h"
#include "checkpoint/foreign/export_folder.h"
#include "checkpoint/foreign/hf_config.h"
#include "config/import/peft_folder.h"
#include "config/record/record.h"

typedef struct {
    pt_arena arena;
    pt_hf_export *job;
    pt_reader *reader;
    const char *base_path;
    pt_hf_form form;
    pt_model model;
    pt_peft_modules modules;
    const char *root; /* The start of the paths of the base's modules, as "model". */
    bool is_wrapped;  /* The base is multimodal, and has other modules of the same last names. */
    bool has_parameters;
} exporter;

static const char *full_path(exporter *e, const char *bare)
{
    bool is_head = strncmp(bare, PT_HF_HEAD, strcspn(PT_HF_HEAD, ".")) == 0;
    return is_head ? bare : pt_arena_printf(&e->arena, "%s.%s", e->root, bare);
}

static pt_status read_factor(void *context, const pt_tensor *tensor, pt_box box, float *values,
                             pt_error *err)
{
    return pt_reader_read_weights(context, tensor, box, values, err);
}

static pt_status write_factor(exporter *e, const pt_peft_module *module, pt_factor factor,
                              pt_output *output, pt_error *err)
{
    pt_arena arena = {0};
    int64_t count = pt_peft_module_part(&arena, module, factor).count;
    float *values = PT_NEW(&arena, float, count);
    void *stored = PT_NEW(&arena, float, count);
    pt_status status = pt_peft_module_assemble(
        module, factor, (pt_hf_values){.read = read_factor, .context = e->reader}, values, err);
    for (int64_t i = 0; i < count; i++)
        pt_float_store(e->job->dtype, stored, i, values[i]);
    if (status == PT_OK)
        status = pt_output_write(output, stored, count * pt_dtype_bytes(e->job->dtype), err);
    pt_arena_free(&arena);
    return status;
}

static pt_status write_tensors(exporter *e, const char *draft, pt_error *err)
{
    int64_t count = 2 * e->modules.count;
    pt_hf_part *parts = PT_NEW(&e->arena, pt_hf_part, count);
    pt_stored_tensor *stored = PT_NEW(&e->arena, pt_stored_tensor, count);
    for (int64_t i = 0; i < count; i++) {
        parts[i] = pt_peft_module_part(&e->arena, &e->modules.items[i / 2], PT_FACTOR_A + i % 2);
        stored[i] = (pt_stored_tensor){
            .name = pt_arena_printf(&e->arena, PT_PEFT_PREFIX "%s", full_path(e, parts[i].name)),
            .dtype = e->job->dtype,
            .n_dims = parts[i].n_dims,
            .shape = parts[i].shape};
    }
    const void *header = pt_safetensors_header(&e->arena, stored, count);
    pt_output output;
    PT_TRY(
        pt_output_create(&output, pt_arena_printf(&e->arena, "%s/" PT_PEFT_WEIGHTS, draft), err));
    pt_status status = pt_output_write(&output, header, stored[0].offset_bytes, err);
    e->job->weight_bytes = 0;
    for (int64_t i = 0; i < count && status == PT_OK; i++) {
        status = write_factor(e, &e->modules.items[i / 2], PT_FACTOR_A + i % 2, &output, err);
        e->job->weight_bytes += stored[i].bytes;
    }
    return pt_output_close(&output, status, err);
}

/* PEFT matches a target with the end of a path. In a model with experts, it takes the last names of
 * an MLP for theirs too. */
static pt_peft_choice names_of(exporter *e, const pt_peft_module *module)
{
    const char *bare = module->target, *last = strrchr(bare, '.');
    pt_peft_choice choice = {.names[PT_PEFT_NAME_LEVELS - 1] = full_path(e, bare)};
    if (e->is_wrapped || pt_hf_names_layer(e->form.family, bare) < 0)
        return choice;
    choice.names[1] = strchr(strchr(bare, '.') + 1, '.') + 1;
    if (!module->is_parameter &&
        !(e->form.config->model.moe.n_experts && strstr(module->weight->name, ".mlp.")))
        choice.names[0] = last + 1;
    return choice;
}

static json_t *list_targets(exporter *e, bool of_parameters)
{
    pt_peft_modules all = pt_peft_modules_possible(&e->arena, e->reader->config,
                                                   (pt_peft_layout){.family = e->form.family});
    pt_peft_choice *choices = PT_NEW(&e->arena, pt_peft_choice, all.count);
    /* Both lists are in the order of the model. */
    for (int64_t i = 0, next = 0; i < all.count; i++) {
        bool is_adapted = next < e->modules.count &&
                          strcmp(e->modules.items[next].target, all.items[i].target) == 0;
        next += is_adapted;
        choices[i] = names_of(e, &all.items[i]);
        choices[i].is_chosen = is_adapted && all.items[i].is_parameter == of_parameters;
    }
    return pt_peft_shortest_names(choices, all.count);
}

static json_t *number(double value)
{
    return value == floor(value) ? json_integer((json_int_t)value) : json_real(value);
}

static json_t *describe_adapters(exporter *e)
{
    const pt_peft_config *peft = &e->reader->config->peft;
    json_t *ranks = json_object(), *alphas = json_object();
    bool is_transposed = false;
    for (const pt_peft_module *m = e->modules.items; m < e->modules.items + e->modules.count; m++) {
        if (pt_peft_module_rank(m) != peft->dim)
            json_object_set_new(ranks, full_path(e, m->target),
                                json_integer(pt_peft_module_rank(m)));
        if (pt_peft_module_alpha(m, peft) != peft->alpha)
            json_object_set_new(alphas, full_path(e, m->target),
                                number(pt_peft_module_alpha(m, peft)));
        is_transposed |= m->source.part.transposed && !m->is_parameter;
    }
    /* PEFT refuses dropout beside target_parameters. It changes nothing in inference. */
    json_t *config = json_pack(
        "{ss ss so? sb sI so sb sf ss sb so so so}", "peft_type", "LORA", "task_type", "CAUSAL_LM",
        "base_model_name_or_path", json_string(e->base_path), "inference_mode", true, "r",
        (json_int_t)peft->dim, "lora_alpha", number(peft->alpha), "use_rslora", peft->use_rslora,
        "lora_dropout", e->has_parameters ? 0 : peft->dropout, "bias", "none", "fan_in_fan_out",
        is_transposed, "target_modules", list_targets(e, false), "rank_pattern", ranks,
        "alpha_pattern", alphas);
    if (e->has_parameters)
        json_object_set_new(config, "target_parameters", list_targets(e, true));
    return config;
}

/* Lists the keys that PEFT's files cannot express. */
static json_t *describe_form(const exporter *e)
{
    json_t *record = pt_record_of(e->reader->config), *form = json_object();
    for (const char *const *key = pt_peft_form_keys; *key; key++)
        if (json_object_get(record, *key) &&
            (e->has_parameters || strcmp(*key, "peft.dropout") != 0))
            json_object_set(form, *key, json_object_get(record, *key));
    json_decref(record);
    return form;
}

/* Takes over the reference to `root`. */
static pt_status write_json(exporter *e, const char *draft, const char *name, json_t *root,
                            pt_error *err)
{
    const char *text = pt_hf_config_dump(&e->arena, root);
    json_decref(root);
    return pt_export_folder_write_text(draft, name, text, err);
}

static pt_status write_adapters(void *context, const char *draft, pt_error *err)
{
    exporter *e = context;
    PT_TRY(write_tensors(e, draft, err));
    PT_TRY(write_json(e, draft, PT_PEFT_FORM, describe_form(e), err));
    return write_json(e, draft, PT_PEFT_CONFIG, describe_adapters(e), err);
}

/* The adapters can be written without their base, so it is read only if it is named anew. */
static pt_status name_base(exporter *e, pt_error *err)
{
    e->base_path = e->reader->manifest.frozen.path;
    if (!e->job->base)
        return PT_OK;
    pt_base base;
    pt_status status = pt_base_open(&base, e->reader, e->job->base, &e->model, err);
    if (status == PT_OK)
        status = pt_base_verify(&base, e->reader, err);
    e->base_path = pt_base_real_path(&e->arena, &base);
    pt_base_close(&base);
    return status;
}

static void warn_of_gaps(const exporter *e)
{
    bool has_predictors = false;
    for (const pt_tensor *t = e->model.tensors; t < e->model.tensors + e->model.n_tensors; t++)
        has_predictors |= pt_tensor_is_adapter(t) && pt_hf_names_depth(t) >= 0;
    if (has_predictors)
        fputs("ptrain: warning: transformers has no layers of multi-token prediction, so their "
              "adapters are left out. An export without --adapter keeps them.\n",
              stderr);
    bool has_mamba_outputs = false;
    for (int64_t i = 0; i < e->modules.count; i++)
        has_mamba_outputs |= strstr(e->modules.items[i].weight->name, ".mixer.out_proj.") != NULL;
    if (has_mamba_outputs)
        fputs("ptrain: warning: PEFT refuses adapters on Mamba's out_proj, so only ptrain loads "
              "these. An export without --adapter merges them.\n",
              stderr);
    if (e->is_wrapped)
        fputs("ptrain: warning: these adapters fit the whole multimodal model. Load their base "
              "with AutoModelForImageTextToText, since AutoModelForCausalLM may take only its "
              "text part.\n",
              stderr);
    if (e->reader->manifest.frozen.iteration >= 0)
        fputs("ptrain: warning: the base is a checkpoint of ptrain. Export that too, and load "
              "these adapters onto its export.\n",
              stderr);
}

static pt_status export_adapters(exporter *e, const json_t *imported, pt_error *err)
{
    const pt_config *run;
    PT_TRY(pt_merged_config(&run, &e->arena, e->reader->config, err));
    PT_TRY(pt_hf_form_find(&e->form, &e->arena, run, imported,
                           pt_hf_predictors_trained(&run->model), e->job->dtype, err));
    const pt_family *family = e->form.family;
    const char *type = json_string_value(json_object_get(imported, "model_type"));
    e->is_wrapped = e->reader->manifest.frozen.iteration < 0 && type &&
                    family->wrapper.model_type && strcmp(type, family->wrapper.model_type) == 0;
    e->root = family->names->class_root ? family->names->class_root : family->names->root;
    if (e->is_wrapped)
        e->root = family->wrapper.root;
    e->model = pt_model_build(&e->arena, e->reader->config);
    e->modules = pt_peft_modules_list(&e->arena, &e->model,
                                      (pt_peft_layout){.family = family, .form = &e->form});
    if (!e->modules.count)
        return pt_fail(err, PT_ERR_INPUT,
                       "transformers' model has none of the layers that \"%s\" adapts",
                       e->reader->folder);
    for (int64_t i = 0; i < e->modules.count; i++)
        e->has_parameters |= e->modules.items[i].is_parameter;
    PT_TRY(name_base(e, err));
    warn_of_gaps(e);
    e->job->model_type = family->model_type;
    return pt_export_folder_write(e->job->destination, e->reader, write_adapters, e, err);
}

pt_status pt_peft_export_write(pt_hf_export *job, pt_reader *reader, pt_error *err)
{
    exporter e = {.job = job, .reader = reader};
    json_t *imported;
    pt_status status = pt_export_folder_imported_config(&imported, &e.arena, reader, err);
    if (status == PT_OK)
        status = export_adapters(&e, imported, err);
    json_decref(imported);
    pt_arena_free(&e.arena);
    return status;
}
