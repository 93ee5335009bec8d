capture_includes = include_directories('.', 'findings', 'observe', 'privacy')
capture_needs = [bundle_dep, collectors_dep, report_dep]
capture_lib = static_library(
  'capture',
  'capture_contents.cc', 'pipeline.cc', 'rates.cc', 'request.cc',
  'findings/finding.cc', 'findings/growth_findings.cc', 'findings/limit_findings.cc',
  'findings/live_findings.cc', 'findings/memory_split.cc', 'findings/profile_findings.cc',
  'findings/spin_findings.cc', 'findings/stall_findings.cc', 'findings/system_files.cc',
  'observe/cgroup_facts.cc', 'observe/descriptors.cc', 'observe/host_facts.cc',
  'observe/memory_map.cc', 'observe/observer.cc', 'observe/page_table.cc',
  'observe/process_facts.cc', 'observe/stalls.cc', 'observe/thread_mark.cc',
  'observe/window_watch.cc',
  'privacy/anonymize.cc', 'privacy/identities.cc', 'privacy/masking.cc', 'privacy/pseudonyms.cc',
  'privacy/secret_shapes.cc',
  include_directories: capture_includes,
  dependencies: capture_needs,
  cpp_pch: library_headers,
)
capture_dep = declare_dependency(link_with: capture_lib, include_directories: capture_includes,
                                 dependencies: capture_needs)
