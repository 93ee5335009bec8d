known_args = ['-g', '-fno-optimize-sibling-calls', '-fno-ipa-icf', '-fno-ipa-cp', '-fno-ipa-sra',
              '-fsized-deallocation']
builds = {
  '': ['-O2', '-fomit-frame-pointer'],
  '-O0': ['-O0'],
  '-fp': ['-O2', '-fno-omit-frame-pointer', '-fstack-clash-protection'],
}
usual_args = known_args + builds['']

foreach name : ['busy', 'parked']
  foreach suffix, args : builds
    executable(name + suffix, name + '.cc', cpp_args: known_args + args, dependencies: threads_dep)
  endforeach
endforeach

foreach suffix, args : {'gold': ['-fuse-ld=gold'], 'static': ['-static'], 'nopie': ['-no-pie']}
  executable('busy-' + suffix, 'busy.cc', cpp_args: usual_args, link_args: args,
             dependencies: threads_dep)
endforeach

foreach sanitizer : ['address', 'thread']
  executable('busy-' + sanitizer, 'busy.cc', override_options: ['optimization=0'],
             link_args: '-fsanitize=' + sanitizer, dependencies: threads_dep)
endforeach

foreach name : ['hazards', 'heap', 'own_malloc', 'signal_counter', 'stuck', 'waits']
  executable(name, name + '.cc', cpp_args: usual_args, dependencies: threads_dep)
endforeach

# Without debug information, so that its frames are named by their symbols.
executable('family', 'family.cc', cpp_args: usual_args + ['-g0'])

foreach allocator : ['jemalloc', 'tcmalloc']
  executable('heap-' + allocator, 'heap.cc', cpp_args: usual_args,
             dependencies: cpp.find_library(allocator))
endforeach

foreach name, bytes : {'a': 1000001, 'b': 2000002}
  shared_module('plugin-' + name, 'plugin.cc', name_prefix: '',
                cpp_args: usual_args + ['-DPLUGIN_WORK=work_of_' + name,
                                        '-DPLUGIN_BYTES=@0@'.format(bytes)])
endforeach

add_languages('c', native: false)
executable('c_host', 'c_host.c')

custom_target(
  'busy-go',
  input: 'busy.go',
  output: 'busy-go',
  env: {'GOCACHE': meson.current_build_dir() / 'go-cache', 'CGO_ENABLED': '0', 'GO111MODULE': 'off'},
  command: [find_program('go'), 'build', '-o', '@OUTPUT@', '@INPUT@'],
  build_by_default: true,
)

custom_target(
  'heap-rust',
  input: 'heap.rs',
  output: 'heap-rust',
  command: [find_program('rustc'), '--edition=2021', '-O', '-g', '-D', 'warnings', '@INPUT@',
            '-o', '@OUTPUT@'],
  build_by_default: true,
)
