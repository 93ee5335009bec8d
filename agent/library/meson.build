# The installed files find each other from the library's folder, so that the tree can be moved.
# Where one of the folders is given as an absolute path, `/` keeps that.
prefix_from_lib = []
foreach part : get_option('libdir').split('/')
  prefix_from_lib += '..'
endforeach
is_movable = not get_option('libdir').startswith('/')
prefix_from_lib = is_movable ? '/'.join(prefix_from_lib) : get_option('prefix')

library_soversion = '0'
libprofpack = shared_library(
  'profpack',
  'client.cc', 'flags.cc', 'launch.cc', 'output.cc', 'profiler.cc', 'profiler_calls.cc',
  'profiles.cc', 'program_path.cc', 'rates.cc', 'signal_watch.cc', 'status.cc',
  include_directories: 'include',
  cpp_args: in_target_args + [
    '-DPROFPACK_VERSION="@0@"'.format(meson.project_version()),
    '-DPROFPACK_BIN_DIR="@0@"'.format(prefix_from_lib / get_option('bindir')),
    '-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE',  # which call names that only glibc has
  ],
  override_options: in_target_options + ['b_lundef=false'],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: [
    # The probe must come before libc in the lookup order, where no dependency of a library gets.
    # The loader puts a library's auxiliary just before the library itself.
    '-Wl,--auxiliary=libprofpack-probe.so',
    # Like the probe, it asks for no symbol versions, so that it loads on any libc.
    '-nodefaultlibs', '-Wl,--no-as-needed,' + empty_libc.full_path(),
    '-lgcc',                  # static, and where aarch64's atomic operations are
    '-Wl,-z,now',             # the keeper must never enter the loader
    '-Wl,-z,nodelete',        # nor outlive its code
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  ],
  link_depends: ['exports.map', probe, empty_libc],
  build_rpath: '$ORIGIN/../../collectors/in_target/probe',
  install_rpath: '$ORIGIN/profpack',
  version: meson.project_version(),
  soversion: library_soversion,
  install: true,
)
install_headers('include/profpack/c_api.h', 'include/profpack/profpack.h', subdir: 'profpack')

# For a project that has this one as a subproject.
profpack_dep = declare_dependency(
  link_with: libprofpack,
  link_args: '-Wl,--push-state,--no-as-needed,@0@,--pop-state'.format(libprofpack.full_path()),
  include_directories: 'include',
)
meson.override_dependency('profpack', profpack_dep)

package_facts = {
  'VERSION': meson.project_version(),
  'SOVERSION': library_soversion,
  'INCLUDE_FROM_LIB': prefix_from_lib / get_option('includedir'),
  'PC_PREFIX': '${pcfiledir}/..' / prefix_from_lib,
  'PC_LIBDIR': '${prefix}' / get_option('libdir'),
  'PC_INCLUDEDIR': '${prefix}' / get_option('includedir'),
}
foreach file, folder : {'profpack.pc': 'pkgconfig', 'profpackConfig.cmake': 'cmake/profpack',
                        'profpackConfigVersion.cmake': 'cmake/profpack'}
  configure_file(input: file + '.in', output: file, configuration: package_facts,
                 install_dir: get_option('libdir') / folder)
endforeach
