structure_sources = []
foreach name : ['arena', 'backtrace', 'live_blocks', 'loaded_modules', 'lock_debt', 'lock_trace',
                'machine_state', 'probe_state', 'proc_files', 'redirection', 'side_stack',
                'signal_stack', 'sites', 'symbol_lookup', 'word_patcher']
  structure_sources += meson.project_source_root() / 'collectors/in_target/probe' / name + '.cc'
endforeach

executable(
  'probe-structures', 'structures_test.cc', structure_sources,
  link_with: unwind_lib,
  # The signal fences order nothing between threads, so ThreadSanitizer need not know them.
  cpp_args: cpp.get_supported_arguments('-Wno-tsan'),
  dependencies: [sanitizer_dep, threads_dep],
  build_by_default: false,
)
