/* The peft section, as users write it and as Megatron-Bridge saves it. */
#include "base/count.h"
#include "config/loading.h"

#define LATENT                                                                                     \
    "model.multi_latent_attention=true model.q_lora_rank=6 model.kv_lora_rank=5 "                  \
    "model.qk_head_dim=3 model.qk_pos_emb_head_dim=4 model.v_head_dim=5 "

static const char saved[] = "peft:\n"
                            "  _target_: megatron.bridge.peft.lora.LoRA\n"
                            "  a2a_experimental: false\n"
                            "  alpha: 16\n"
                            "  canonical_mapping: {linear_qkv: [linear_q, linear_k]}\n"
                            "  dim: 8\n"
                            "  dropout: 0.0\n"
                            "  dropout_position: pre\n"
                            "  exclude_modules: []\n"
                            "  lora_A_init_method: xavier\n"
                            "  lora_B_init_method: zero\n"
                            "  lora_dtype: null\n"
                            "  params_to_save: !!set {}\n"
                            "  target_modules:\n"
                            "  - linear_qkv\n"
                            "  - linear_proj\n"
                            "  - linear_fc1\n"
                            "  - linear_fc2\n";

/* As `validate` loads it, which needs no base. */
static loaded validated(const char *yaml, const char *overrides)
{
    return load_with((pt_config_request){0}, yaml ? write_text("peft.yaml", yaml) : NULL,
                     overrides);
}

Test(peft, a_saved_section_is_taken_as_it_is_and_null_turns_it_off)
{
    loaded got = validated(saved, NULL);
    expect_findings(got, "", "");
    pt_peft_config peft = accepted(got)->peft;
    cr_expect(peft.enabled && !peft.canonical && peft.dim == 8 && peft.alpha == 16);
    cr_expect_null(peft.exclude_modules);
    cr_expect_not(accepted(validated(saved, "peft=null"))->peft.enabled);
    cr_expect_not(config_of("")->peft.enabled);
}

Test(peft, a_class_alone_turns_it_on_and_chooses_the_form)
{
    const char *canonical = "peft._target_=megatron.bridge.peft.canonical_lora.CanonicalLoRA";
    pt_peft_config peft = accepted(validated(NULL, canonical))->peft;
    cr_expect(peft.enabled && peft.canonical && peft.dim == 32 && peft.alpha == 32);
    expect_findings(validated(saved, "peft._target_=megatron.bridge.peft.dora.DoRA"), "unsupported",
                    "DoRA, but ptrain has only LoRA");
    expect_findings(validated(saved, "peft.use_dora=true"), "unsupported", "peft.use_dora");
}

Test(peft, a_target_that_matches_nothing_is_named)
{
    static const char *const cases[][2] = {
        {"peft.target_modules=[linear_fc1,q_proj]", "\"q_proj\" in peft.target_modules"},
        {"peft.target_modules=['*.layers.9.*']", "\"*.layers.9.*\""},
        {"peft.target_modules=[word_embeddings]", "\"word_embeddings\""},
        {"peft.exclude_modules=[router]", "\"router\" in peft.exclude_modules"},
        {"peft.exclude_modules=['*']", "leaves no layer"},
        {LATENT "peft.target_modules=[linear_qkv,linear_fc1]", "\"linear_qkv\""},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(validated(NULL, cases[i][0]), "peft-targets", cases[i][1]);
}

Test(peft, bridges_default_targets_only_warn_on_a_latent_model)
{
    loaded got = validated(saved, LATENT);
    expect_findings(got, "peft-default-targets", "peft.target_modules=null");
    cr_expect_not_null(got.config);
}

Test(peft, names_from_peft_and_trl_are_told_their_own)
{
    static const char *const cases[][3] = {
        {"peft.r=8", "unknown-key", "peft.dim?"},
        {"lora_alpha=8", "unknown-key", "peft.alpha?"},
        {"peft.task_type=CAUSAL_LM", "unknown-key", "Remove it."},
        {"train.gradient_accumulation_steps=4", "unknown-key", "train.global_batch_size"},
        {"peft.target_modules=[o_proj]", "peft-targets", "Write linear_proj."},
        {"peft.exclude_modules=[lm_head]", "peft-targets", "Write output_layer."},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(validated(NULL, cases[i][0]), cases[i][1], cases[i][2]);
}

Test(peft, an_empty_section_is_refused_unless_another_source_fills_it)
{
    expect_findings(validated("peft: {}", NULL), "bad-value", "null for off");
    expect_findings(validated(NULL, "dpo={}"), "bad-value", "null for off");
    cr_expect(accepted(validated("peft: {}", "peft.dim=4"))->peft.enabled);
    cr_expect(accepted(validated(saved, "peft={}"))->peft.enabled);
    cr_expect_not(accepted(validated("peft: {}", "peft=null"))->peft.enabled);
}
