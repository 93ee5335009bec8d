report_lib = static_library('report', 'html.cc', 'pack.cc', 'stacks.cc', 'summary.cc', dependencies: bundle_dep)
report_dep = declare_dependency(link_with: report_lib, include_directories: '.',
                                dependencies: bundle_dep)
