collector_sources += files(
  'crash_listener.cc', 'crash_record.cc', 'engine_link.cc', 'live_block_list.cc',
  'probe_obstacles.cc', 'probe_region.cc', 'probe_snapshot.cc', 'region_inbox.cc', 'site_list.cc',
)
