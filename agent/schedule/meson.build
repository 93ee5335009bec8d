schedule_lib = static_library(
  'schedule',
  'bundle_store.cc', 'exit_notice.cc', 'gauge_reader.cc', 'lock_file.cc', 'outbox.cc',
  'probe_keeper.cc', 'recorder.cc', 'retention.cc', 'schedule.cc', 'scheduler.cc',
  'stored_bundle.cc', 'trigger.cc', 'vigil.cc', 'watch.cc',
  dependencies: [server_dep, store_dep],
  cpp_pch: library_headers,
)
schedule_dep = declare_dependency(link_with: schedule_lib, include_directories: '.',
                                  dependencies: [server_dep, store_dep])
