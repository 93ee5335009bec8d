collector_sources += files(
  'blocked_sleeps.cc', 'collector.cc', 'contention.cc', 'cpu.cc', 'cpu_ledger.cc', 'goroutine.cc',
  'heap.cc', 'heap_checker.cc', 'kinds.cc', 'probe_profile.cc', 'recent.cc', 'resident.cc',
  'tcmalloc.cc', 'threadcreate.cc', 'trace.cc', 'wall.cc', 'wall_ledger.cc',
)
