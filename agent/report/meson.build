report_lib = static_library('report', 'pack.cc', dependencies: bundle_dep)
report_dep = declare_dependency(link_with: report_lib, include_directories: '.',
                                dependencies: bundle_dep)
