analysis_lib = static_library(
  'analysis',
  'columns.cc', 'debug_store.cc', 'debuginfod_client.cc', 'diff.cc', 'diff_text.cc', 'input.cc',
  'gathering.cc', 'merge_all.cc', 'merged_profile.cc', 'merger.cc', 'module_match.cc',
  'odd_hosts.cc', 'profile_sum.cc', 'renames.cc', 'sightings.cc', 'symbolize.cc', 'top.cc',
  # Only libdebuginfod's header: the library is loaded when it is asked for.
  dependencies: [capture_dep, report_dep, store_dep,
                 dependency('libdebuginfod').partial_dependency(compile_args: true)],
  cpp_pch: library_headers,
)
analysis_dep = declare_dependency(link_with: analysis_lib, include_directories: '.',
                                  dependencies: [capture_dep, report_dep])
