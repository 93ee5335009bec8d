fs = import('fs')
# The program finds its probe relative to itself: in an installed tree, or in the build folder.
probe_from_bin = []
foreach part : get_option('bindir').split('/')
  probe_from_bin += '..'
endforeach
if fs.is_absolute(get_option('bindir')) or fs.is_absolute(probe_dir)
  probe_from_bin = [get_option('prefix')]
endif

collector_args += '-DPROFPACK_PROBE_DIR="@0@"'.format('/'.join(probe_from_bin) / probe_dir)

collector_sources += files('injection.cc', 'lease.cc', 'probe_file.cc')
if host_machine.cpu_family() == 'x86_64'
  collector_sources += [loader_code, files('borrowed_thread.cc', 'loading.cc',
                                           'runtime.cc', 'safe_point.cc', 'loader_mapping.cc')]
else
  collector_sources += files('loading_elsewhere.cc')
endif
