test_sources += files('fixtures.cc', 'harm_test.cc', 'profiles_test.cc', 'refusals_test.cc',
                      'servers_test.cc', 'growth_test.cc')

leaker = executable('leaker', 'leaker.cc', cpp_args: usual_args, include_directories: '../targets',
                    dependencies: threads_dep)
stripped = ['-s', '-rdynamic']
foreach suffix, args : {
  'pie': stripped + ['-pie', '-Wl,-z,relro,-z,now'],
  'nopie': stripped + ['-no-pie', '-Wl,-z,lazy'],
  'jemalloc': ['-ljemalloc'],
  'tcmalloc': ['-ltcmalloc'],
}
  executable('leaker-' + suffix, objects: leaker.extract_objects('leaker.cc'), link_args: args,
             link_language: 'cpp', dependencies: threads_dep)
endforeach

foreach name : ['exacting', 'restless']
  executable(name, name + '.cc', cpp_args: usual_args, include_directories: '../targets',
             dependencies: threads_dep)
endforeach
shared_module('latecomer', 'latecomer.cc', name_prefix: '', cpp_args: usual_args)
