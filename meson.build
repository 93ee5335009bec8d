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
# Includes are written from the project's root. tests/layers.py checks their direction.
add_project_arguments('-iquote', meson.project_source_root(), language: 'cpp')

fmt_dep = dependency('fmt')
threads_dep = dependency('threads')
zlib_dep = dependency('zlib')

# Lines and inlined calls are enough for stacks, and take a quarter less time to compile than the
# variables too. -Dbuildtype=debug has those.
quick_build = get_option('buildtype') == 'debugoptimized' ? ['-g1'] : []
if cpp.get_id() == 'gcc'
  quick_build += '--param=ggc-min-heapsize=524288'  # in KiB: most files then need no collection
endif

sanitizer_dep = declare_dependency()
if get_option('tests')
  subdir('tests/sanitizers')
endif

subdir('collectors')
subdir('proto')
subdir('agent')
subdir('packaging')
if get_option('tests')
  subdir('tests')
  subdir('tests/aarch64')
  subdir('tests/sanitizers/probe')
endif
