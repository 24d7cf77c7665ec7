project('sum', 'c')
# Without the method, an older Meson prefers the pkg-config file of an installed Open MPI.
executable('by-meson', 'sum.c', dependencies: dependency('mpi', language: 'c', method: 'config-tool'))
