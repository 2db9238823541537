# scripts/fuzz builds these, with clang. Other builds only list them for the linter.
fuzzers = {
  'config': ['loading.c'],
  'imported': ['loading.c'],
  'adapters': ['loading.c'],
  'tokens': ['loading.c'],
  'examples': [],
  'safetensors': [],
  'quantised': [],
  'manifest': [],
  'megatron': [],
}
foreach name, sources : fuzzers
  executable('fuzz-' + name, name + '.c', 'harness.c', sources,
    include_directories: '..',
    dependencies: checkpoint_dep,
    c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=pt_file_map,--wrap=pt_file_unmap'],
    build_by_default: false)
endforeach
