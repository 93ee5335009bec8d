agent_sources += files(
  'auto_injector.cc', 'bundle_store.cc', 'bundle_writer.cc', 'exit_monitor.cc', 'lock_file.cc',
  'outbox.cc', 'retention.cc', 'schedule.cc', 'scheduler.cc', 'stored_bundle.cc',
  'memory_gauge.cc', 'target_monitor.cc', 'trigger.cc',
)
