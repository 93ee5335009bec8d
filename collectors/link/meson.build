collector_sources += files(
  'engine_link.cc', 'probe_obstacles.cc', 'probe_region.cc', 'probe_snapshot.cc', 'region_inbox.cc',
  'live_block_list.cc', 'site_list.cc',
)
