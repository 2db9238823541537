#include "checkpoint/adapters/peft_match.h"

#include <inttypes.h>
#include <math.h>

#include "checkpoint/adapters/factors.h"
#include "checkpoint/adapters/merged.h"
#include "checkpoint/adapters/peft_selection.h"
#include "checkpoint/foreign/hf_match.h"
#include "config/import/peft_folder.h"
#include "families/registry.h"

/* What stays of PT_PEFT_PREFIX in a bare name. */
#define BARE_PREFIX "base_model."
#define LAYERS "decoder.layers."

typedef struct {
    pt_arena *arena;
    const pt_config *config;
    pt_peft_layout layout;
    pt_hf_match match;
    pt_peft_selection selection;
    json_t *fields;   /* Those of adapter_config.json. */
    const char *root; /* What precedes a layer's bare name in the file's paths, as "model.". */
    const char *mlp;  /* What those paths call "mlp". */
} folder;

/* A model that was not imported has the names and the layout of its export. */
static pt_status choose_family(folder *f, pt_error *err)
{
    if (f->config->model.family) {
        f->layout.family = pt_family_find(f->config->model.family);
        return PT_OK;
    }
    const pt_config *run;
    pt_hf_form *form = PT_NEW(f->arena, pt_hf_form, 1);
    PT_TRY(pt_merged_config(&run, f->arena, f->config, err));
    PT_TRY(pt_hf_form_find(form, f->arena, run, NULL, pt_hf_predictors_trained(&run->model), PT_F32,
                           err));
    f->layout = (pt_peft_layout){.family = form->family, .form = form};
    return PT_OK;
}

/* The file's own names show which class and version of transformers it was saved from. */
static void learn_paths(folder *f)
{
    const pt_family *family = f->layout.family;
    const char *layers = pt_arena_printf(f->arena, ".%s.", family->names->layers);
    size_t prefix = strlen(PT_PEFT_PREFIX);
    f->root = pt_arena_printf(f->arena, "%s.", family->names->root);
    f->mlp = "mlp";
    for (const pt_hf_entry *e = f->match.entries; e < f->match.entries + f->match.n_entries; e++) {
        const char *name = e->stored->name, *layer = strstr(name, layers);
        if (layer && layer + 1 >= name + prefix)
            f->root =
                pt_arena_printf(f->arena, "%.*s", (int)(layer + 1 - name - prefix), name + prefix);
        if (family->stored_mlp && strstr(name, family->stored_mlp))
            f->mlp = family->stored_mlp;
        f->layout.lists_each_expert |= strstr(e->bare_name, ".experts.0.") != NULL;
    }
}

/* The caller releases `f->fields`, whatever this returns. */
static pt_status open_folder(folder *f, pt_arena *arena, const pt_config *config, pt_error *err)
{
    const char *path = config->peft.adapter_path;
    *f = (folder){.arena = arena, .config = config};
    PT_TRY(pt_peft_folder_read(&f->fields, arena, path, PT_PEFT_CONFIG, err));
    f->selection = (pt_peft_selection){.arena = arena, .config = f->fields};
    PT_TRY(choose_family(f, err));
    const char *weights = pt_arena_printf(arena, "%s/" PT_PEFT_WEIGHTS, path);
    if (!pt_file_exists(weights) &&
        pt_file_exists(pt_arena_printf(arena, "%s/adapter_model.bin", path)))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" has adapter_model.bin, but only safetensors files can be read. Load "
                       "it with PEFT, and call save_pretrained()",
                       path);
    pt_stored_tensors list = {0};
    PT_TRY(pt_safetensors_list(&list, arena, weights, err));
    PT_TRY(pt_hf_match_list(&f->match, arena, f->layout.family, list, err));
    for (pt_hf_entry *e = f->match.entries; e < f->match.entries + f->match.n_entries; e++)
        e->is_used = strncmp(e->bare_name, BARE_PREFIX, strlen(BARE_PREFIX)) == 0 &&
                     pt_hf_names_is_foreign(f->layout.family, e->bare_name + strlen(BARE_PREFIX));
    learn_paths(f);
    return PT_OK;
}

static const char *full_path(const folder *f, const pt_peft_module *module, const char *bare)
{
    if (pt_factor_is_of_head(module->adapters[0]))
        return bare;
    const char *mlp = strstr(bare, ".mlp.");
    return mlp ? pt_arena_printf(f->arena, "%s%.*s.%s%s", f->root, (int)(mlp - bare), bare, f->mlp,
                                 mlp + strlen(".mlp"))
               : pt_arena_printf(f->arena, "%s%s", f->root, bare);
}

static pt_hf_part stored_part(const folder *f, const pt_peft_module *module, pt_factor factor)
{
    pt_hf_part part = pt_peft_module_part(f->arena, module, factor);
    part.name = pt_arena_printf(f->arena, BARE_PREFIX "%s", part.name);
    return part;
}

static pt_status report_selection(const folder *f, pt_error *err)
{
    if (f->selection.fault.status == PT_OK)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT, "\"%s/" PT_PEFT_CONFIG "\": %s", f->config->peft.adapter_path,
                   f->selection.fault.err.message);
}

/* Whether a router is a module depends on the version of transformers, so its tensors decide. */
static bool is_selected(folder *f, const pt_peft_module *module)
{
    if (module->is_parameter &&
        pt_peft_selects_parameter(&f->selection, full_path(f, module, module->target)))
        return true;
    if (module->is_parameter &&
        (module->weight->n_experts ||
         !pt_hf_match_has(&f->match, stored_part(f, module, PT_FACTOR_A).name)))
        return false;
    return pt_peft_selects_module(&f->selection, full_path(f, module, module->factors),
                                  pt_factor_is_of_head(module->adapters[0]));
}

/* A module that holds a whole matrix has one fused adapter. No last name is offered, since that
 * would also cover layers which PEFT splits otherwise. */
static pt_peft_choice our_names(pt_arena *arena, const pt_peft_module *module)
{
    const char *path = module->adapters[0]->adapter.target, *weight = module->weight->name;
    if (pt_factor_is_of_head(module->adapters[0]))
        return (pt_peft_choice){.names[PT_PEFT_NAME_LEVELS - 1] = path};
    if (module->source.part.n_segments == module->weight->n_segments)
        path = pt_arena_printf(arena, "%.*s", (int)(strrchr(weight, '.') - weight), weight);
    return (pt_peft_choice){
        .names = {NULL, pt_arena_printf(arena, LAYERS "*%s", strchr(path + strlen(LAYERS), '.')),
                  path}};
}

static pt_status find_targets(const char **out, folder *f, pt_error *err)
{
    pt_peft_modules all = pt_peft_modules_possible(f->arena, f->config, f->layout);
    pt_peft_choice *choices = PT_NEW(f->arena, pt_peft_choice, all.count);
    int64_t count = 0;
    for (const pt_peft_module *m = all.items; m != all.items + all.count; m++) {
        if (m->first_expert)
            continue;
        pt_peft_choice *choice = &choices[count++];
        *choice = our_names(f->arena, m);
        choice->is_chosen = is_selected(f, m);
    }
    PT_TRY(report_selection(f, err));
    json_t *names = pt_peft_shortest_names(choices, count), *name;
    size_t index;
    *out = NULL;
    json_array_foreach (names, index, name)
        *out = pt_arena_printf(f->arena, "%s%s%s", index ? *out : "", index ? " " : "",
                               json_string_value(name));
    json_decref(names);
    return *out ? PT_OK
                : pt_fail(err, PT_ERR_INPUT,
                          "the target_modules of \"%s/" PT_PEFT_CONFIG "\" name no linear layer of "
                          "this model",
                          f->config->peft.adapter_path);
}

/* ptrain has one rank and one alpha, so the patterns may say only what follows from those. */
static pt_status check_patterns(folder *f, const pt_peft_module *module, pt_error *err)
{
    const pt_peft_config *peft = &f->config->peft;
    const char *path = full_path(f, module, module->target);
    const struct {
        const char *field;
        double otherwise, wanted;
    } patterns[] = {{"rank_pattern", (double)peft->dim, (double)pt_peft_module_rank(module)},
                    {"alpha_pattern", peft->alpha, pt_peft_module_alpha(module, peft)}};
    for (int i = 0; i < PT_LENGTH(patterns); i++) {
        double given =
            pt_peft_pattern_value(&f->selection, patterns[i].field, path, patterns[i].otherwise);
        PT_TRY(report_selection(f, err));
        if (fabs(given / patterns[i].wanted - 1) > 1e-9)
            return pt_fail(err, PT_ERR_INPUT,
                           "with its %s, \"%s/" PT_PEFT_CONFIG "\" gives %s %g, but this run's "
                           "adapters need %g there. ptrain has no rank or alpha for single modules",
                           patterns[i].field, peft->adapter_path, path, given, patterns[i].wanted);
    }
    return PT_OK;
}

static const pt_stored_tensor *take_head(folder *f, const pt_peft_module *module)
{
    pt_hf_part part = module->source.part;
    part.name = pt_arena_printf(f->arena, BARE_PREFIX "%s.base_layer.weight", module->factors);
    return pt_hf_match_take(&f->match, &part).values;
}

static pt_status match_modules(pt_peft_match *out, folder *f, const pt_model *model, pt_error *err)
{
    pt_peft_modules modules = pt_peft_modules_list(f->arena, model, f->layout);
    *out = (pt_peft_match){.modules = modules,
                           .stored = PT_NEW(f->arena, const pt_stored_tensor *, 2 * modules.count)};
    for (int64_t i = 0; i < modules.count; i++) {
        const pt_peft_module *module = &modules.items[i];
        PT_TRY(check_patterns(f, module, err));
        for (int k = 0; k < 2; k++) {
            pt_hf_part part = stored_part(f, module, PT_FACTOR_A + k);
            out->stored[2 * i + k] = pt_hf_match_take(&f->match, &part).values;
            part.name = pt_arena_printf(f->arena, PT_PEFT_PREFIX "%s",
                                        full_path(f, module, part.name + strlen(BARE_PREFIX)));
            if (!out->stored[2 * i + k])
                pt_hf_match_note_missing(&f->match, &part);
        }
        if (pt_factor_is_of_head(module->adapters[0]))
            out->head = take_head(f, module);
    }
    pt_hf_match_note_extras(&f->match);
    const char *faults = pt_hf_match_faults(&f->match);
    return *faults ? pt_fail(err, PT_ERR_INPUT, "the adapters in \"%s\" do not fit this run's:%s",
                             f->config->peft.adapter_path, faults)
                   : PT_OK;
}

pt_status pt_peft_match_open(pt_peft_match *out, pt_arena *arena, const pt_config *config,
                             const pt_model *model, pt_error *err)
{
    folder f;
    pt_status status = open_folder(&f, arena, config, err);
    if (status == PT_OK)
        status = match_modules(out, &f, model, err);
    json_decref(f.fields);
    return status;
}

pt_status pt_peft_match_targets(const char **targets, pt_arena *arena, const pt_config *config,
                                pt_error *err)
{
    pt_arena scratch = {0};
    pt_config targeted = *config;
    folder f;
    pt_status status = open_folder(&f, &scratch, &targeted, err);
    if (status == PT_OK && targets)
        status = find_targets(&targeted.peft.target_modules, &f, err);
    if (status == PT_OK && targets)
        *targets = pt_arena_printf(arena, "%s", targeted.peft.target_modules);
    if (status == PT_OK) {
        pt_model model = pt_model_build(&scratch, &targeted);
        status = match_modules(&(pt_peft_match){0}, &f, &model, err);
    }
    json_decref(f.fields);
    pt_arena_free(&scratch);
    return status;
}
