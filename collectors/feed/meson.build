collector_sources += files(
  'cpu_source.cc', 'perf_sampler.cc', 'ptrace_sampler.cc', 'session.cc', 'sleep_sampler.cc',
  'thread_time_sampler.cc', 'timer_sampler.cc',
)
