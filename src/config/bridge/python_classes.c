/* The classes that a section may name, and what each implies. A class can hold code that no key
 * shows, so only those whose mathematics ptrain has are taken. A family's descriptor names its own.
 */
#include <fnmatch.h>
#include <string.h>

#include "base/count.h"
#include "config/bridge/python.h"
#include "config/import/importer.h"
#include "config/pipeline.h"
#include "config/windows.h"
#include "config/words.h"
#include "config/yaml/scalar.h"
#include "families/decoder.h"
#include "families/registry.h"

#define MODEL "model._target_"
#define LAYER_SPEC "model.transformer_layer_spec"
#define UNTIED "model.share_embeddings_and_output_weights=false "
#define HYBRID UNTIED "model.position_embedding_type=none "
#define LATENT "model.multi_latent_attention=true model.normalization=RMSNorm "

typedef struct {
    const char *key;
    const char *names;    /* Globs that match a class anywhere in the package megatron. */
    const char *implied;  /* Each KEY=VALUE is a default. */
    const char *expected; /* Keys that the class may set, and that ptrain cannot infer. */
    bool needs_pattern;   /* No other keys describe its layers. */
} python_class;

/* clang-format off */
static const python_class classes[] = {
    {.key = "_target_", .names = "ConfigContainer PretrainConfigContainer"},
    {.key = MODEL, .names = "GPTModelProvider"},
    {.key = MODEL, .names = "MLAModelProvider", .implied = LATENT},
    {.key = MODEL, .names = "GPTProvider[0-9]*", .expected = PT_SIZE_KEYS "model.bias_activation_fusion"},
    {.key = MODEL, .names = "HybridModelProvider MambaModelProvider",
     .implied = HYBRID PT_PLAIN_LAYER_KEYS, .needs_pattern = true},
    /* Some versions save these without their functions. */
    {.key = MODEL, .names = "GPTModelConfig BridgeGPTModelConfig",
     .implied = UNTIED "model.rope_scaling_factor=8", .expected = "model.activation_func"},
    {.key = MODEL, .names = "HybridModelConfig BridgeHybridModelConfig MambaModelConfig",
     .implied = HYBRID, .expected = "model.activation_func", .needs_pattern = true},
    {.key = "model._builder_", .names = "GPTModelBuilder"},
    {.key = "model._builder_", .names = "HybridModelBuilder MambaModelBuilder",
     .needs_pattern = true},
    {.key = NESTED_MODEL_KEY "._target_", .names = "TransformerConfig"},
    {.key = NESTED_MODEL_KEY "._target_", .names = "MLATransformerConfig", .implied = LATENT},
    {.key = "dataset._target_", .names = "GPTDatasetConfig"},
    {.key = "dataset._target_", .names = "MockGPTDatasetConfig", .implied = "dataset.mock=true"},
    {.key = "dataset._target_",
     .names = "GPTSFTDatasetConfig FinetuningDatasetConfig HFDatasetConfig "
              "DirectHFSFTDatasetConfig",
     .implied = "dataset.random_seed=1234 dataset.drop_last=true"},
    {.key = "optimizer._target_", .names = "OptimizerConfig AdamOptimizerConfig"},
    {.key = "optimizer._target_", .names = "SGDOptimizerConfig",
     .implied = "optimizer.optimizer=sgd"},
    {.key = "optimizer_config_override_provider._target_",
     .names = "OptimizerConfigOverrideProvider"},
    {.key = "checkpoint._target_", .names = "CheckpointConfig"},
    {.key = "comm_overlap._target_", .names = "CommOverlapConfig"},
    {.key = "ddp._target_", .names = "DistributedDataParallelConfig"},
    {.key = "dist._target_", .names = "DistributedInitConfig"},
    {.key = "logger._target_", .names = "LoggerConfig"},
    {.key = "mixed_precision._target_", .names = "MixedPrecisionConfig"},
    {.key = "peft._target_", .names = "LoRA"},
    {.key = "peft._target_", .names = "CanonicalLoRA", .implied = "peft.canonical=true"},
    {.key = "rerun_state_machine._target_", .names = "RerunStateMachineConfig"},
    {.key = "rng._target_", .names = "RNGConfig"},
    {.key = "scheduler._target_", .names = "SchedulerConfig"},
    {.key = "tokenizer._target_", .names = "TokenizerConfig"},
    {.key = "train._target_", .names = "TrainingConfig"},
    {.key = "validation._target_", .names = "ValidationConfig"},
};
/* clang-format on */

bool pt_python_names_class(const char *key)
{
    for (int i = 0; i < PT_LENGTH(classes); i++)
        if (strcmp(classes[i].key, key) == 0)
            return true;
    return false;
}

const char *pt_python_flat_key(pt_settings *s, const char *key)
{
    const char *nested = NESTED_MODEL_KEY ".";
    bool moves = strncmp(key, nested, strlen(nested)) == 0 && !pt_python_names_class(key);
    return moves ? FORMAT("model.%s", key + strlen(nested)) : key;
}

bool pt_python_is_foreign(const pt_settings *s, const char *key)
{
    const pt_node *class =
        pt_settings_leaf(s, FORMAT("%.*s._target_", (int)strcspn(key, "."), key));
    return class && class->kind == PT_BROKEN;
}

static bool matches(pt_settings *s, const char *globs, const char *name)
{
    for (char *rest = FORMAT("%s", globs); name && rest;)
        if (fnmatch(strsep(&rest, " "), name, 0) == 0)
            return true;
    return false;
}

static const char *class_name(const pt_node *leaf)
{
    return leaf && leaf->kind == PT_SCALAR ? pt_scalar_megatron_name(leaf->text) : NULL;
}

/* Returns the provider of that class, or with that layer spec. */
static const pt_family_provider *find_provider(pt_settings *s, const char *name, bool is_spec)
{
    for (int i = 0; i < pt_family_count; i++)
        for (const pt_family_provider *p = pt_families[i]->providers; p && p->names; p++) {
            const char *globs = is_spec ? p->layer_spec : p->names;
            if (globs && matches(s, globs, name))
                return p;
        }
    return NULL;
}

/* The result has no key if the class is unknown. */
static python_class find_class(pt_settings *s, const pt_node *leaf)
{
    for (int i = 0; i < PT_LENGTH(classes); i++)
        if (!strcmp(classes[i].key, leaf->key) && matches(s, classes[i].names, class_name(leaf)))
            return classes[i];
    const pt_family_provider *provider =
        strcmp(leaf->key, MODEL) == 0 ? find_provider(s, class_name(leaf), false) : NULL;
    if (!provider)
        return (python_class){0};
    return (python_class){
        .key = MODEL, .implied = provider->implied, .expected = provider->expected};
}

static void refuse(pt_settings *s, pt_node *leaf)
{
    const char *name = pt_tree_text(s->arena, leaf);
    if (pt_key_within(leaf->key, "dataset")) {
        pt_settings_report(s, "unsupported", FORMAT("%s dataset", leaf->key), leaf,
                           FORMAT("%s is %s, but ptrain has no custom datasets", leaf->key, name),
                           "Replace the section: name rows in dataset.dataset_root, or tokens in "
                           "dataset.data_path.");
        pt_settings_doubt_unwritten(s, "dataset");
    } else if (pt_key_within(leaf->key, "peft")) {
        pt_settings_report(s, "unsupported", leaf->key, leaf,
                           FORMAT("%s is %s, but ptrain has only LoRA and CanonicalLoRA adapters",
                                  leaf->key, name),
                           "For LoRA, set peft._target_=null.");
    } else {
        pt_settings_report(
            s, "python-class", leaf->key, leaf,
            FORMAT("%s is %s, whose code may do what no key says", leaf->key, name),
            FORMAT("If the written keys say all that it does, set %s=null.", leaf->key));
    }
    leaf->kind = PT_BROKEN;
}

static void imply(pt_settings *s, const char *implied)
{
    for (char *rest = FORMAT("%s", implied); rest && *rest;) {
        char *text = strsep(&rest, " ");
        const pt_key *row = pt_schema_find(strsep(&text, "="));
        /* A window that is set would have to agree with an imported model's. */
        if (pt_words_have(WINDOW_KEY " " WINDOW_SKIP_KEY, row->name) && pt_import_is_asked(s))
            continue;
        *pt_settings_at(s, row->name) = (pt_value){0};
        pt_settings_parse(s->arena, row, &(pt_node){.kind = PT_SCALAR, .text = text},
                          pt_settings_at(s, row->name));
    }
}

static void warn_of_unwritten(pt_settings *s, const pt_node *leaf, const char *expected)
{
    const char *list = "";
    for (char *rest = FORMAT("%s", expected); rest && *rest;) {
        const char *key = strsep(&rest, " ");
        if (!pt_settings_leaf(s, key))
            list = FORMAT("%s%s%s", list, *list ? ", " : "", key);
    }
    if (*list)
        pt_settings_report(s, "class-defaults", leaf->key, leaf,
                           FORMAT("%s may have had other values than ptrain's defaults for: %s",
                                  pt_scalar_megatron_name(leaf->text), list),
                           "Write those keys.");
}

/* A family's layer spec holds what its provider implies, under whichever class it is saved. */
static void read_layer_spec(pt_settings *s)
{
    pt_node *leaf = pt_settings_leaf(s, LAYER_SPEC);
    const pt_family_provider *provider = find_provider(s, class_name(leaf), true);
    if (!provider)
        return;
    imply(s, provider->implied);
    leaf->kind = PT_NULL;
}

void pt_python_read_classes(pt_settings *s)
{
    read_layer_spec(s);
    const pt_node *hybrid = NULL;
    for (pt_node *leaf = s->leaves; leaf < s->leaves + s->n_leaves; leaf++) {
        if (leaf->kind == PT_NULL || leaf->kind == PT_BROKEN || !pt_python_names_class(leaf->key))
            continue;
        python_class class = find_class(s, leaf);
        if (!class.key) {
            refuse(s, leaf);
            continue;
        }
        if (class.implied)
            imply(s, class.implied);
        if (class.expected && !pt_import_is_asked(s))
            warn_of_unwritten(s, leaf, class.expected);
        hybrid = class.needs_pattern ? leaf : hybrid;
    }
    if (hybrid && !pt_import_is_asked(s) && !pt_settings_turned_on(s, PATTERN_KEY) &&
        !pt_settings_turned_on(s, "model.hybrid_override_pattern"))
        pt_settings_report(
            s, "python-class", FORMAT("%s " PATTERN_KEY, hybrid->key), hybrid,
            FORMAT("%s needs a pattern of layers", pt_scalar_megatron_name(hybrid->text)),
            "Write " PATTERN_KEY ", as M*M- or with an M for each layer.");
}
