capture_lib = static_library(
  'capture',
  'capture_contents.cc', 'pipeline.cc', 'rates.cc', 'request.cc',
  dependencies: [bundle_dep, collectors_dep],
)
capture_dep = declare_dependency(link_with: capture_lib, include_directories: '.',
                                 dependencies: [bundle_dep, collectors_dep])
