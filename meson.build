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

# Meson's own b_sanitize would reach the programs that the tests profile, and those need their
# ordinary malloc. This reaches only what depends on proto/, process/, symbols/ or manual/.
sanitizer_args = {
  'none': [],
  'address': ['-fsanitize=address,undefined,float-cast-overflow', '-fno-sanitize-recover=all'],
  'thread': ['-fsanitize=thread'],
}[get_option('sanitize')]
# Unoptimized and with line tables only, these builds take half the time.
quick_args = sanitizer_args.length() > 0 ? ['-O0', '-g1'] : []
sanitizer_dep = declare_dependency(compile_args: sanitizer_args + quick_args,
                                   link_args: sanitizer_args)

# Each folder exports one dependency, which alone puts its headers on the include path.
# An include against the layering therefore fails to compile.
subdir('proto')
subdir('collectors')
subdir('agent')
subdir('packaging')
if get_option('tests')
  subdir('tests')
  subdir('tests/aarch64')
endif
