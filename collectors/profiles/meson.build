collector_sources += files(
  'collector.cc', 'contention.cc', 'cpu.cc', 'cpu_ledger.cc', 'goroutine.cc', 'heap.cc', 'kinds.cc',
  'probe_profile.cc', 'tcmalloc.cc', 'threadcreate.cc', 'trace.cc',
  'heap_checker.cc',
)
