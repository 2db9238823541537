# None of this ships. Like nvcc, these also fuse multiplications with additions.
speed_args = ['-march=native', '-ffp-contract=fast', '-fno-math-errno', '-fno-plt',
  '-fvect-cost-model=dynamic', '-fno-semantic-interposition']
bookkeeping = static_library('standin-bookkeeping',
  'capture.cc', 'devices.cc', 'engine.cc', 'memory.cc', 'streams.cc',
  has_nccl ? ['collectives.cc', 'communicators.cc', 'messages.cc'] : [],
  cpp_args: speed_args, override_options: quick_to_compile, include_directories: cuda_includes)
standin_dep = declare_dependency(
  link_with: shared_library('cuda-standin', 'cublaslt.cc', 'fibers.cc', 'launch.cc',
    'tensor_cores.cc',
    link_whole: bookkeeping, cpp_args: speed_args,
    include_directories: cuda_includes, dependencies: threads),
  include_directories: cuda_includes,
)

# To have g++ compile .cu files: as_cpp.process(files), with kernel_args and kernel_dep.
as_cpp = generator(find_program('sh'), output: '@PLAINNAME@.cc', capture: true,
  arguments: ['-c', '''echo "#include <$(realpath "$0")>"''', '@INPUT@'])
kernel_args = ['-include', meson.current_source_dir() / 'kernel.h', '-g1', '-Wno-unknown-pragmas',
  speed_args, '-fno-strict-aliasing', '-fno-extern-tls-init', '-mtls-dialect=gnu2',
  '-fsanitize=alignment', '-fno-sanitize-recover=alignment']
kernel_dep = declare_dependency(link_args: '-fsanitize=alignment', dependencies: standin_dep)
