# scripts/fuzz builds these, with clang. Other builds only list them for the linter.
# The reader of weights comes as sources, since its library would bring every kernel along.
fuzzers = {
  'config': ['loading.c'],
  'imported': ['loading.c'],
  'adapters': ['loading.c'],
  'tokens': ['loading.c'],
  'examples': [],
  'safetensors': [],
  'quantised': files('../../src/checkpoint/foreign/hf_folder.c',
    '../../src/checkpoint/foreign/hf_match.c', '../../src/checkpoint/foreign/hf_names.c',
    '../../src/checkpoint/foreign/hf_stored.c', '../../src/checkpoint/foreign/hf_weights.c'),
  'manifest': [],
  'megatron': [],
}
# These build the model's table of tensors, which needs the whole library.
libraries = {'adapters': [checkpoint_dep], 'manifest': [checkpoint_dep], 'megatron': [checkpoint_dep]}
foreach name, sources : fuzzers
  executable('fuzz-' + name, name + '.c', 'harness.c', sources,
    include_directories: '..',
    dependencies: libraries.get(name, [config_dep, data_dep, layout_dep, xxhash]),
    c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=pt_file_map,--wrap=pt_file_unmap'],
    build_by_default: false)
endforeach
