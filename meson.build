project(
  'profpack', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'buildtype=debugoptimized', 'warning_level=2'],
)

if host_machine.system() != 'linux' or host_machine.cpu_family() not in ['x86_64', 'aarch64']
  error('profpack runs on Linux on x86-64 and aarch64')
endif

cpp = meson.get_compiler('cpp')
add_project_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion',
                      '-Wno-missing-field-initializers', language: 'cpp')

fmt_dep = dependency('fmt')
threads_dep = dependency('threads')
zlib_dep = dependency('zlib')

sanitizer_dep = declare_dependency()
if get_option('tests')
  subdir('tests/sanitizers')
endif

# Each folder exports one dependency, which alone puts its headers on the include path.
# An include against the layering therefore fails to compile.
subdir('proto')
subdir('collectors')
subdir('agent')
subdir('packaging')
if get_option('tests')
  subdir('tests')
  subdir('tests/aarch64')
  subdir('tests/sanitizers/probe')
endif
