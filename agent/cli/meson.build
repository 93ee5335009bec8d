agent_sources += files(
  'capture_command.cc', 'child_command.cc', 'command.cc', 'command_line.cc', 'common_options.cc',
  'config_file.cc', 'configuration.cc', 'console.cc', 'diff_command.cc', 'doctor_command.cc',
  'interrupts.cc', 'job.cc', 'manual_command.cc', 'merge_command.cc', 'probe_environment.cc',
  'rates_command.cc', 'run_command.cc', 'selection.cc', 'serve_command.cc', 'show_command.cc',
  'sidecar_command.cc', 'signal_relay.cc', 'symbolize_command.cc', 'tcmalloc_preload.cc',
  'upload_command.cc',
)
agent_sources += files('fail_on.cc')
agent_deps += [dependency('CLI11'), dependency('tomlplusplus')]
