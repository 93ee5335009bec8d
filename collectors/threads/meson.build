collector_sources += files(
  'probe_timers.cc', 'stalls.cc', 'thread_census.cc', 'thread_dump.cc', 'thread_reader.cc',
  'wait_reason.cc',
)
