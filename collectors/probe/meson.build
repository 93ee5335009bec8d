region_layout_dep = declare_dependency(include_directories: 'layout')

# The versions there are x86-64's. On aarch64 glibc has only ever had one kind of condition variable.
probe_versions = []
if host_machine.cpu_family() == 'x86_64'
  probe_versions = ['-Wl,--version-script=' + meson.current_source_dir() / 'versions.map']
endif

# Many of Intel's processors decode a jump afresh each time if it touches a 32-byte boundary.
aligned_jumps = cpp.get_supported_arguments('-Wa,-mbranches-within-32B-boundaries',
                                            '-falign-functions=32')

probe_dir = get_option('libdir') / 'profpack'
probe = shared_library(
  'profpack-probe',
  'arena.cc', 'backtrace.cc', 'borrowed_signal.cc', 'cpu_timer.cc', 'heap_sampler.cc',
  'lifecycle.cc', 'live_blocks.cc',
  'loaded_modules.cc', 'lock_debt.cc', 'lock_trace.cc', 'probe_state.cc', 'seccomp_filter.cc',
  'redirection.cc', 'settings.cc', 'sites.cc', 'thread_stack.cc', 'word_patcher.cc',
  'library_calls.cc', 'symbol_lookup.cc', 'wait_sampler.cc',
  'lock_hooks.cc', 'malloc_hooks.cc', 'new_hooks.cc', 'old_condition_hooks.cc', 'signal_hooks.cc',
  'signal_wait_hooks.cc', 'syscall_hooks.cc', 'thread_hooks.cc', 'wait_hooks.cc',
  dependencies: [unwind_dep, region_layout_dep, engine_dep],
  cpp_args: in_target_args + aligned_jumps + [
    '-ftls-model=initial-exec', '-fno-builtin', '-fno-plt',
    '-U_FORTIFY_SOURCE',  # which defines some of the hooks inline
  ],
  override_options: in_target_options,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: [
    '-Wl,-z,initfirst',  # so that other libraries' constructors are profiled too
    '-Wl,-z,now',        # a hook must never enter the loader
    '-Wl,-z,nodelete',
    '-Wl,--hash-style=gnu',  # by which it lists its own hooks
    '-Wl,-z,separate-code',  # the probe writes to its symbols, which must not be executable
  ] + probe_versions,
  link_depends: 'versions.map',
  install: true,
  install_dir: probe_dir,
)
