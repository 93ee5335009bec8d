capture_includes = include_directories('.', 'findings', 'observe', 'privacy')
capture_needs = [bundle_dep, collectors_dep, report_dep]
capture_lib = static_library(
  'capture',
  'capture_contents.cc', 'pipeline.cc', 'rates.cc', 'request.cc',
  'findings/finding.cc', 'findings/profile_findings.cc',
  'privacy/anonymize.cc', 'privacy/identities.cc', 'privacy/masking.cc', 'privacy/pseudonyms.cc',
  'privacy/secret_shapes.cc',
  include_directories: capture_includes,
  dependencies: capture_needs,
)
capture_dep = declare_dependency(link_with: capture_lib, include_directories: capture_includes,
                                 dependencies: capture_needs)
