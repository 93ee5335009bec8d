fs = import('fs')
# The program finds its probe relative to itself: in an installed tree, or in the build folder.
probe_from_bin = []
foreach part : get_option('bindir').split('/')
  probe_from_bin += '..'
endforeach
if fs.is_absolute(get_option('bindir')) or fs.is_absolute(probe_dir)
  probe_from_bin = [get_option('prefix')]
endif

inject_sources = ['injection.cc', 'lease.cc', 'probe_file.cc']
if host_machine.cpu_family() == 'x86_64'
  inject_sources += ['borrowed_thread.cc', 'exports.cc', 'loading.cc', 'runtime.cc',
                     'safe_point.cc', 'workshop.cc']
  inject_sources += custom_target(
    'loader-code',
    output: 'loader_code.cc',
    command: [find_program('loader/embed'), meson.current_source_dir() / '../probe/layout',
              cpp.cmd_array(), get_option('werror') ? ['-Werror'] : []],
    depend_files: ['loader/errand.h', 'loader/loader.cc', 'loader/loader.ld',
                   '../probe/layout/region_layout.h'],
    capture: true,
  )
else
  inject_sources += 'loading_elsewhere.cc'
endif

inject_lib = static_library(
  'inject', inject_sources,
  include_directories: 'loader',
  cpp_args: '-DPROFPACK_PROBE_DIR="@0@"'.format('/'.join(probe_from_bin) / probe_dir),
  dependencies: process_dep,
)
inject_dep = declare_dependency(link_with: inject_lib, include_directories: '.',
                                dependencies: process_dep)
