# Many of Intel's processors decode a jump afresh each time if it touches a 32-byte boundary.
aligned_jumps = cpp.get_supported_arguments('-Wa,-mbranches-within-32B-boundaries',
                                            '-falign-functions=32')

# Linked against this empty libc, the probe asks for no symbol versions; libc/libc.h says why.
empty_libc = shared_library(
  'empty-libc',
  configure_file(output: 'empty.cc', command: ['true'], capture: true),
  override_options: in_target_options,
  link_args: ['-nostdlib', '-Wl,-soname,libc.so.6'],
)

probe_dir = get_option('libdir') / 'profpack'
probe = shared_library(
  'profpack-probe',
  'arena.cc', 'backtrace.cc', 'cpu_timer.cc', 'heap_sampler.cc', 'lifecycle.cc', 'live_blocks.cc',
  'loaded_modules.cc', 'lock_debt.cc', 'lock_trace.cc', 'machine_state.cc', 'probe_state.cc',
  'proc_files.cc', 'redirection.cc', 'sandbox.cc', 'seccomp_trial.cc', 'settings.cc',
  'side_stack.cc', 'signal_stack.cc', 'sites.cc', 'symbol_lookup.cc', 'thread_tracker.cc',
  'timer_signal.cc', 'wait_sampler.cc', 'word_patcher.cc',
  'crash_handler.cc', 'crash_record.cc', 'crash_watchers.cc', 'file_tables.cc', 'object_finder.cc',
  hook_sources, engine_sources,
  link_with: unwind_lib,
  cpp_args: in_target_args + aligned_jumps + [
    '-ftls-model=initial-exec', '-fno-builtin', '-fno-plt',
    '-fdata-sections',
    '-U_FORTIFY_SOURCE',  # which defines some of the hooks inline
  ],
  override_options: in_target_options + ['b_lundef=false'],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: [
    '-nostdlib', '-Wl,--no-as-needed,' + empty_libc.full_path(), '-lgcc',
    '-Wl,-z,initfirst',  # so that other libraries' constructors are profiled too
    '-Wl,-z,now',        # a hook must never enter the loader
    '-Wl,-z,nodelete',
    '-Wl,--sort-section=alignment',  # small variables then share a page, and so a page fault
    '-Wl,--hash-style=gnu',  # by which it lists its own hooks
    '-Wl,-z,separate-code',  # the probe writes to its symbols, which must not be executable
  ] + probe_versions,
  link_depends: [versions_map, empty_libc],
  install: true,
  install_dir: probe_dir,
)
