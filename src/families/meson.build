# Each name registers NAME.c, which defines pt_NAME_family. Export prefers the last that suits a run,
# so a family goes after those that it adds to.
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
]

family_sources = ['activations.c', 'decoder.c', 'family.c', 'fields.c', 'quantisation.c',
                  'registry.c']
registered = []
foreach name : families
  family_sources += name + '.c'
  registered += 'FAMILY(@0@)'.format(name)
endforeach
configure_file(output: 'registered.h', configuration: {'PT_FAMILIES': ' '.join(registered)})

families_dep = declare_dependency(
  link_with: static_library('families', family_sources, dependencies: base_dep),
  dependencies: base_dep,
)
