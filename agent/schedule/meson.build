agent_sources += files(
  'auto_injector.cc', 'bundle_store.cc', 'bundle_writer.cc', 'crash_reporter.cc', 'exit_monitor.cc',
  'lock_file.cc', 'memory_gauge.cc', 'outbox.cc', 'retention.cc', 'schedule.cc', 'scheduler.cc',
  'stall_gauge.cc', 'stored_bundle.cc', 'target_monitor.cc', 'trigger.cc',
)
