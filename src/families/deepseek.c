#include "families/deepseek.h"

#include "families/fields.h"

const pt_family_module pt_latent_modules[] = {
    {.ours = "self_attention.linear_q_proj", .theirs = {"self_attn.q_proj"}},
    {.ours = "self_attention.linear_q_down_proj", .theirs = {"self_attn.q_a_proj"}},
    {.ours = "self_attention.q_layernorm",
     .theirs = {"self_attn.q_a_layernorm"},
     .weight = PT_VECTOR},
    {.ours = "self_attention.linear_q_up_proj", .theirs = {"self_attn.q_b_proj"}},
    {.ours = "self_attention.linear_kv_down_proj", .theirs = {"self_attn.kv_a_proj_with_mqa"}},
    {.ours = "self_attention.kv_layernorm",
     .theirs = {"self_attn.kv_a_layernorm"},
     .weight = PT_VECTOR},
    {.ours = "self_attention.linear_kv_up_proj", .theirs = {"self_attn.kv_b_proj"}},
    {0},
};

void pt_latent_read_heads(pt_conversion *c)
{
    const json_t *groups = pt_field_of(c->root, "num_key_value_heads");
    if (groups && !json_equal(groups, pt_field_of(c->root, "num_attention_heads")))
        c->refuse(c,
                  pt_arena_printf(
                      c->arena,
                      "num_key_value_heads is %s, but latent attention has a key for each head",
                      pt_field_text(c->arena, groups)),
                  "Set it to num_attention_heads in config.json.");
}

void pt_latent_write_heads(pt_conversion *c)
{
    pt_field_set_whole(c, "num_key_value_heads", c->get(c, "model.num_query_groups"));
}
