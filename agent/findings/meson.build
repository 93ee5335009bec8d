agent_sources += files('code_findings.cc', 'crash_findings.cc', 'descriptor_findings.cc',
                       'disk_findings.cc')
agent_sources += files(
  'episode.cc', 'episode_finder.cc', 'finding.cc', 'growth_findings.cc', 'heap_findings.cc',
  'limit_findings.cc', 'live_findings.cc', 'memory_split.cc', 'past_stall_findings.cc',
  'profile_findings.cc', 'profile_sites.cc', 'program_findings.cc', 'shares.cc',
  'spike_findings.cc', 'spin_findings.cc', 'stall_findings.cc', 'system_files.cc',
  'fragmentation_findings.cc', 'live_heap.cc', 'resident_findings.cc', 'wait_findings.cc',
)
