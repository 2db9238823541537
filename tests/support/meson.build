tests_include = include_directories('..')
support_dep = declare_dependency(
  link_with: static_library('support', 'files.c', 'process.c', 'seed.c',
    include_directories: tests_include, dependencies: [base_dep, criterion]),
  include_directories: tests_include,
  compile_args: [
    '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    '-DBUILD_ROOT="@0@"'.format(meson.project_build_root()),
  ],
  dependencies: [base_dep, criterion],
)

settings_dep = declare_dependency(sources: files('settings.c'), dependencies: config_dep)
