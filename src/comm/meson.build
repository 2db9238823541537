pmix = dependency('pmix', include_type: 'system', required: get_option('pmix'))
mpi = dependency('ompi-c', include_type: 'system',
  required: get_option('mpi').require(pmix.found(), error_message: 'MPI ranks meet through PMIx'))

comm_sources = files(
  'collectives/endpoint.c', 'collectives/signature.c', 'collectives/staged.c',
  'collectives/sum.c', 'collectives/thread_exchange.c', 'collectives/thread_meeting.c',
  'collectives/thread_transport.c', 'collectives/waiting.c',
  'launch/file_channel.c', 'launch/job.c', 'launch/launch_id.c', 'launch/launcher.c',
  'launch/private_folder.c', 'launch/process_job.c', 'launch/thread_job.c',
  'launch/verdict.c',
)
comm_sources += pmix.found() ? files('launch/pmix_channel.c') : []
if mpi.found()
  comm_sources += files('collectives/mpi_exchange.c', 'collectives/mpi_transport.c',
    'launch/mpi_channel.c')
endif

launch_dep = declare_dependency(dependencies: [pmix, mpi, dl], compile_args: [
  '-DPT_HAVE_PMIX=@0@'.format(pmix.found().to_int()),
  '-DPT_HAVE_MPI=@0@'.format(mpi.found().to_int()),
])

comm_dep = declare_dependency(
  link_with: static_library('comm', comm_sources,
    c_args: '-fopenmp-simd', dependencies: [base_dep, launch_dep]),
  dependencies: [base_dep, launch_dep],
)
