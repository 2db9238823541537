project('ptrain', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'buildtype=debugoptimized', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-Wshadow', '-Wvla', '-Wstrict-prototypes',
  '-Wmissing-prototypes', '-Wformat=2', '-Wno-format-nonliteral', language: 'c')

libm = cc.find_library('m')
threads = dependency('threads')
jansson = dependency('jansson')

subdir('src')
ptrain = executable('ptrain', cli_sources,
  c_args: '-DPT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: train_dep, install: true)
subdir('tests')
