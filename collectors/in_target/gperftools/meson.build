# These are compiled into the probe. They find gperftools at run time, and need only its headers.
foreach header : ['gperftools/malloc_extension.h', 'gperftools/profiler.h']
  cpp.has_header(header, required: true)
endforeach
engine_sources = files('allocator.cc', 'cpu_profiler.cc', 'engine.cc', 'foreign_stack.cc',
                       'profiler_output.cc')
