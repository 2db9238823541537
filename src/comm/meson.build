pmix = dependency('pmix', include_type: 'system', required: get_option('pmix'))
mpi = dependency('ompi-c', include_type: 'system',
  required: get_option('mpi').require(pmix.found(), error_message: 'MPI ranks meet through PMIx'))

comm_sources = files('endpoint.c', 'file_channel.c', 'job.c', 'launch_id.c', 'launcher.c',
  'private_folder.c', 'process_job.c', 'signature.c', 'staged.c', 'sum.c', 'thread_exchange.c',
  'thread_job.c', 'thread_transport.c', 'verdict.c', 'waiting.c')
comm_sources += pmix.found() ? files('pmix_channel.c') : []
comm_sources += mpi.found() ? files('mpi_channel.c', 'mpi_exchange.c', 'mpi_transport.c') : []

launch_dep = declare_dependency(dependencies: [pmix, mpi, dl], compile_args: [
  '-DPT_HAVE_PMIX=@0@'.format(pmix.found().to_int()),
  '-DPT_HAVE_MPI=@0@'.format(mpi.found().to_int()),
])

comm_dep = declare_dependency(
  link_with: static_library('comm', comm_sources,
    c_args: '-fopenmp-simd', dependencies: [base_dep, launch_dep]),
  dependencies: [base_dep, launch_dep],
)
