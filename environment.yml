# What scripts/setup builds with where it has no root. See docs/installing.md.
name: ptrain
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The newest compiler that every nvcc from CUDA 12.0 on accepts.
  - gcc=12
  - gxx=12
  - meson>=1.0
  - ninja
  - pkg-config
  - yaml
  - jansson
  - pcre2
  - xxhash
  - isa-l
  - openblas=*=*pthreads*
  # The last that carries PMIx with its headers; later ones bring only libpmix's library.
  - openmpi=5.0.5
