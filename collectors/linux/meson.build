collector_sources += files(
  'cgroup.cc', 'descriptors.cc', 'distinct_memory.cc', 'exit_notice.cc', 'file_locks.cc',
  'file_root.cc', 'mapping_survey.cc', 'memory_counts.cc', 'page_table.cc', 'perf_event.cc',
  'proc_text.cc', 'process.cc', 'rights.cc', 'scheduler_clock.cc', 'sockets.cc', 'suspension.cc',
  'path_walk.cc', 'thread_stop.cc', 'time_namespace.cc',
)
collector_sources += files('core_locator.cc', 'free_chunks.cc', 'pid_list.cc', 'sample_filter.cc')
