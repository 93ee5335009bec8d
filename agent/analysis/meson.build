agent_sources += files('crash_groups.cc')
agent_sources += files(
  'bundle_list.cc', 'columns.cc', 'debug_store.cc', 'debuginfod_client.cc', 'deduplicator.cc',
  'diff.cc', 'diff_text.cc', 'input.cc', 'merge_all.cc', 'merged_profile.cc', 'merger.cc',
  'module_match.cc', 'odd_hosts.cc', 'profile_sum.cc', 'renames.cc', 'symbolize.cc', 'top.cc',
)
# Only libdebuginfod's header: the library is loaded when it is asked for.
agent_deps += dependency('libdebuginfod').partial_dependency(compile_args: true)
