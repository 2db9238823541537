# Each name registers models/NAME.c, which defines pt_NAME_family. Export prefers the last that suits
# a run, so a family goes after those that it adds to.
families = [
  'llama',
  'mistral',
  'qwen2',
  'qwen3',
  'gpt2',
  'mixtral',
  'qwen3_moe',
  'deepseek_v3',
  'smollm3',
  'phi3',
  'granite',
  'olmo2',
  'olmo3',
  'gemma2',
  'gemma3_text',
  'qwen2_moe',
  'olmoe',
  'glm4_moe',
  'deepseek_v2',
  'gpt_oss',
  'kimi_k2',
  'qwen3_next',
  'qwen3_5_text',
  'qwen3_5_moe_text',
  'nemotron_h',
]

family_sources = ['activations.c', 'decoder.c', 'deepseek.c', 'experts.c', 'family.c', 'fields.c',
                  'gemma.c', 'quantisation.c', 'qwen_hybrid.c', 'registry.c']
registered = []
foreach name : families
  family_sources += 'models' / name + '.c'
  registered += 'FAMILY(@0@)'.format(name)
endforeach
configure_file(output: 'registered.h', configuration: {'PT_FAMILIES': ' '.join(registered)})

families_dep = declare_dependency(
  link_with: static_library('families', family_sources, dependencies: base_dep),
  dependencies: base_dep,
)
