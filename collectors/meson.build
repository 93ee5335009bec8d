# Code that runs inside a target needs nothing but libc, and its hooks rely on tail calls.
in_target_args = ['-fno-exceptions', '-fno-rtti', '-fasynchronous-unwind-tables',
                  '-U_GLIBCXX_ASSERTIONS']
if get_option('sanitize') == 'address'
  # Traps need no library. A program's own sanitizer would make the probe stand back.
  in_target_args += ['-fsanitize=undefined,float-cast-overflow', '-fsanitize-undefined-trap-on-error']
endif
in_target_options = ['optimization=2', 'b_sanitize=none']

subdir('unwind')
subdir('gperftools')
subdir('probe')
subdir('process')
subdir('inject')
subdir('symbols')

collectors_lib = static_library(
  'collectors',
  'contention.cc', 'cpu.cc', 'goroutine.cc', 'heap.cc', 'tcmalloc.cc', 'threadcreate.cc',
  'trace.cc',
  'collector.cc', 'cpu_source.cc', 'probe_profile.cc', 'profile_encoder.cc', 'session.cc',
  'symbol_cache.cc', 'symbolizer.cc', 'thread_text.cc', 'trace_encoder.cc',
  dependencies: [proto_dep, inject_dep, symbols_dep],
  cpp_pch: library_headers,
)
collectors_dep = declare_dependency(link_with: collectors_lib, include_directories: '.',
                                    dependencies: [proto_dep, inject_dep, symbols_dep])
