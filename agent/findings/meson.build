agent_sources += files('crash_findings.cc')
agent_sources += files(
  'profile_sites.cc',
  'finding.cc', 'growth_findings.cc', 'heap_findings.cc', 'limit_findings.cc', 'live_findings.cc',
  'memory_split.cc', 'profile_findings.cc', 'spin_findings.cc', 'stall_findings.cc',
  'system_files.cc',
  'episode.cc', 'program_findings.cc', 'shares.cc', 'spike_findings.cc', 'wait_findings.cc',
)
