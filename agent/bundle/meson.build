agent_sources += files(
  'bundle.cc', 'destination.cc', 'foreign_bundle.cc', 'foreign_frames.cc', 'input_files.cc',
  'legacy_builder.cc', 'legacy_cpu.cc', 'legacy_text.cc', 'own_bundle.cc', 'profile_parser.cc',
  'jemalloc_text.cc', 'named_stacks.cc', 'reader.cc', 'thread_groups.cc', 'times.cc',
)
agent_deps += dependency('nettle')
