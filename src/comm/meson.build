launch_deps = [
  dependency('ompi-c', include_type: 'system'),
  dependency('pmix', include_type: 'system'),
]

comm_dep = declare_dependency(
  link_with: static_library('comm',
    'endpoint.c', 'job.c', 'launcher.c', 'mpi_job.c', 'mpi_transport.c', 'signature.c', 'sum.c',
    'thread_job.c', 'thread_transport.c', 'verdict.c', 'waiting.c',
    c_args: '-fopenmp-simd', dependencies: [base_dep, launch_deps]),
  dependencies: [base_dep, launch_deps],
)
