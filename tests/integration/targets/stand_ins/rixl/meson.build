project('nixl', 'c', default_options: ['buildtype=release'])

compiler = meson.get_compiler('c')
subproject('abseil-cpp')
subproject('taskflow')
subproject('asio')
compiler.has_header('libaio-dev.h', required: true)
ucx = declare_dependency(link_args: ['-Wl,--no-as-needed', '-L' + get_option('ucx_path') / 'lib', '-lucp', '-laio'])

find_program('hipify-perl')
library = shared_library('nixl', 'nixl.c', install: true)
shared_library('UCX', 'user.c', name_prefix: 'libplugin_', link_with: library, dependencies: ucx,
  install: true, install_dir: get_option('libdir') / 'plugins', install_rpath: '$ORIGIN/..')
if get_option('buildtype') != 'release'
    dependency('gtest')
endif
if get_option('build_examples')
    subdir('examples')
endif

python = import('python').find_installation(pure: false)
python.extension_module('_bindings', get_option('rocm_path') / 'include/host_module.c',
  c_args: ['-DMODULE=_bindings', '-I' + get_option('rocm_path') / 'include'],
  link_with: library, link_args: '-Wl,-u,nixl', install: true, subdir: 'rixl')
python.install_sources('_api.py', subdir: 'rixl')
subdir('src/bindings/python')
