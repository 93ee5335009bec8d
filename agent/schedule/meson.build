agent_sources += files(
  'bundle_store.cc', 'gauge_reader.cc', 'lock_file.cc', 'outbox.cc', 'probe_keeper.cc',
  'recorder.cc', 'retention.cc', 'schedule.cc', 'scheduler.cc', 'stored_bundle.cc', 'trigger.cc',
  'vigil.cc', 'watch.cc',
)
