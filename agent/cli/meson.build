fs = import('fs')
# The program finds its probe relative to itself: in an installed tree, or in the build folder.
probe_from_bin = []
foreach part : get_option('bindir').split('/')
  probe_from_bin += '..'
endforeach
if fs.is_absolute(get_option('bindir')) or fs.is_absolute(probe_dir)
  probe_from_bin = [get_option('prefix')]
endif

cli_lib = static_library(
  'cli',
  'capture_command.cc', 'child_command.cc', 'command.cc', 'command_line.cc', 'common_options.cc',
  'config_file.cc', 'configuration.cc', 'console.cc', 'diff_command.cc', 'doctor_command.cc',
  'interrupts.cc', 'job.cc', 'manual_command.cc', 'merge_command.cc', 'probe_environment.cc',
  'rates_command.cc', 'run_command.cc', 'serve_command.cc', 'show_command.cc',
  'sidecar_command.cc', 'signal_relay.cc', 'symbolize_command.cc', 'tcmalloc_preload.cc',
  cpp_args: '-DPROFPACK_PROBE_DIR="@0@"'.format('/'.join(probe_from_bin) / probe_dir),
  dependencies: [server_dep, analysis_dep, manual_dep, remote_dep, schedule_dep, sidecar_dep,
                 dependency('CLI11'), dependency('tomlplusplus')],
)
cli_dep = declare_dependency(link_with: cli_lib, include_directories: '.')
