# Linked in rather than loaded, so that the tests can act as watchers.
suites += {'cuda-device': [
  files('gpu.c', 'graphs.c', 'grouped.c', 'loading.c', 'messages.c', 'products.c', 'streams.c', 'watchers.cc'),
  [declare_dependency(link_with: static_library('standin-device',
     objects: standin_plugin.extract_all_objects(recursive: false), link_with: standin_kernels)),
   check_dep, device_dep, kernel_dep],
]}
