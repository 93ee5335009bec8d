collector_sources += files(
  'awaited_descriptors.cc', 'berkeley_db.cc', 'cgroup_facts.cc', 'changes.cc', 'code_origins.cc',
  'file_systems.cc', 'host_facts.cc', 'identities.cc', 'memory_map.cc', 'packages.cc',
  'process_facts.cc', 'rpm_database.cc', 'rpm_header.cc', 'rpm_packages.cc', 'sqlite_file.cc',
)
