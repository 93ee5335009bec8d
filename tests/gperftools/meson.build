test_sources += files('engine_test.cc')

# One program, linked with each part of gperftools that a program may have.
engine_target = static_library('engine-target', 'engine_target.cc', cpp_args: usual_args,
                               include_directories: '../targets')
foreach name, libraries : {
  'neither': [],
  'tcmalloc': ['tcmalloc'],
  'profiler': ['profiler'],
  'both': ['tcmalloc', 'profiler'],
  'combined': ['tcmalloc_and_profiler'],
  'minimal': ['tcmalloc_minimal'],
}
  linked = [threads_dep]
  foreach library : libraries
    linked += cpp.find_library(library)
  endforeach
  # Its references are weak, which keeps no library where --as-needed is the compiler's default.
  executable('links-' + name, link_whole: engine_target, dependencies: linked,
             link_args: '-Wl,--no-as-needed')
endforeach
