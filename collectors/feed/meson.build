collector_sources += files(
  'cpu_source.cc', 'feed.cc', 'gperftools_sampler.cc', 'mixed_sampler.cc', 'perf_sampler.cc',
  'ptrace_sampler.cc', 'sleep_sampler.cc', 'thread_time_sampler.cc', 'timer_sampler.cc',
  'trace_sources.cc', 'usage_source.cc',
  'fault_sampler.cc', 'sleep_judge.cc', 'socket_judge.cc',
  'perf_rings.cc', 'perf_source.cc', 'switch_rate.cc', 'task_table.cc', 'user_sampler.cc',
)
