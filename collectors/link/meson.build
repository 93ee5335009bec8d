collector_sources += files(
  'engine_link.cc', 'filter_cost.cc', 'probe_region.cc', 'probe_snapshot.cc', 'region_inbox.cc',
  'site_list.cc', 'unfit_program.cc',
)
