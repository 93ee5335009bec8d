collector_sources += files(
  'engine_link.cc', 'probe_obstacles.cc', 'probe_region.cc', 'probe_snapshot.cc', 'region_inbox.cc',
  'site_list.cc',
)
