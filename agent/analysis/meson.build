agent_sources += files(
  'columns.cc', 'debug_store.cc', 'debuginfod_client.cc', 'diff.cc', 'diff_text.cc', 'gathering.cc',
  'input.cc', 'merge_all.cc', 'merged_profile.cc', 'merger.cc', 'module_match.cc', 'odd_hosts.cc',
  'profile_sum.cc', 'renames.cc', 'sightings.cc', 'symbolize.cc', 'top.cc',
)
# Only libdebuginfod's header: the library is loaded when it is asked for.
agent_deps += dependency('libdebuginfod').partial_dependency(compile_args: true)
