hook_sources = files('lock_hooks.cc', 'malloc_hooks.cc', 'new_hooks.cc', 'old_condition_hooks.cc',
                     'process_hooks.cc', 'signal_hooks.cc', 'syscall_hooks.cc', 'thread_hooks.cc',
                     'wait_hooks.cc')

versions_map = files('versions.map')
# The versions there are x86-64's. On aarch64 glibc has only ever had one kind of condition variable.
probe_versions = []
if host_machine.cpu_family() == 'x86_64'
  probe_versions = ['-Wl,--version-script=' + meson.current_source_dir() / 'versions.map']
endif
