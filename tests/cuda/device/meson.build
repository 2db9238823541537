# Linked in rather than loaded, so that the tests can act as watchers.
suites += {'cuda-device': [
  files('gpu.c', 'graphs.c', 'grouped.c', 'loading.c', 'messages.c', 'quantised.c',
    'products.c', 'streams.c', 'watchers.cc'),
  [declare_dependency(link_with: [cuda_host, no_cudnn, standin_kernels]),
   declare_dependency(compile_args: '-DHAS_SM_80=@0@'.format(('80' in architectures).to_int())),
   check_dep, device_dep, kernel_dep],
]}
