bundle_lib = static_library(
  'bundle',
  'bundle.cc', 'destination.cc', 'pipeline.cc', 'rates.cc', 'request.cc', 'tar_file.cc', 'units.cc',
  cpp_args: '-DPROFPACK_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [collectors_dep, dependency('libarchive'), dependency('nettle')],
)
bundle_dep = declare_dependency(link_with: bundle_lib, include_directories: '.',
                                dependencies: collectors_dep)
