collector_sources += files(
  'cgroup_facts.cc', 'changes.cc', 'host_facts.cc', 'identities.cc', 'memory_map.cc',
  'process_facts.cc',
)
