collector_sources += files(
  'lock_layouts.cc', 'probe_timers.cc', 'stalls.cc', 'thread_census.cc', 'thread_dump.cc',
  'thread_reader.cc', 'view_reader.cc', 'wait_reason.cc',
  'file_lock_holders.cc', 'futex_locks.cc', 'idle_pools.cc', 'lock_code.cc', 'python_locks.cc',
)
collector_sources += files('crash.cc', 'crash_cause.cc', 'crash_message.cc', 'signal_frames.cc')
collector_sources += files('crash_watch.cc', 'dying_process.cc')
