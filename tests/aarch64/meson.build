# tests/aarch64/run builds these. On x86-64 they are known only to the linter.
foreach name, build : {
  'signed': ['standard', '-O2'],
  'b-key': ['pac-ret+b-key+leaf', '-O2'],
  'O0': ['standard', '-O0'],
  'unsigned': ['none', '-O2', '-fomit-frame-pointer'],
}
  args = known_args
  foreach argument : host_machine.cpu_family() == 'aarch64' ? build : []
    args += argument.startswith('-') ? argument : '-mbranch-protection=' + argument
  endforeach
  executable('frames-' + name, 'frames.cc', cpp_args: args, include_directories: '../targets',
             dependencies: threads_dep, build_by_default: false)
endforeach

executable(
  'emulated-tests',
  '../support/child.cc', '../support/main.cc', '../support/opened_bundle.cc', '../support/testing.cc',
  '../profiles/contention_test.cc', '../profiles/heap_test.cc', '../profiles/probe_test.cc',
  '../unit/unwind_test.cc', 'frames_test.cc',
  include_directories: '../support',
  link_with: stage_lib,
  cpp_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  dependencies: [agent_dep, dependency('libarchive'), dependency('nettle')],
  build_by_default: false,
)
