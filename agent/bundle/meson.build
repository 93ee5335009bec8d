bundle_lib = static_library(
  'bundle',
  'bundle.cc', 'destination.cc', 'foreign_bundle.cc', 'foreign_frames.cc', 'input_files.cc',
  'legacy_builder.cc', 'legacy_text.cc', 'one_word.cc', 'own_bundle.cc', 'profile_parser.cc',
  'reader.cc', 'tar_file.cc', 'times.cc', 'units.cc',
  cpp_args: '-DPROFPACK_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [proto_dep, process_dep, dependency('libarchive'), dependency('nettle')],
  cpp_pch: library_headers,
)
bundle_dep = declare_dependency(link_with: bundle_lib, include_directories: '.',
                                dependencies: [proto_dep, process_dep])
