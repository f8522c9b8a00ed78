project('nixl', 'c')

compiler = meson.get_compiler('c')
compiler.find_library('gtest')
compiler.has_header('libaio-dev.h', required: true)
ucx = declare_dependency(link_args: ['-Wl,--no-as-needed', '-L' + get_option('ucx_path') / 'lib', '-lucp', '-laio'])

python = import('python').find_installation(pure: false)
python.extension_module('_bindings', get_option('rocm_path') / 'include/host_module.c',
  c_args: ['-DMODULE=_bindings', '-I' + get_option('rocm_path') / 'include'],
  dependencies: ucx, install: true, subdir: 'rixl')
python.install_sources('_api.py', subdir: 'rixl')
