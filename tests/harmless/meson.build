test_sources += files('comparison.cc', 'filters_test.cc', 'loaders_test.cc', 'observed_test.cc',
                      'rules_test.cc', 'saved_regions_test.cc', 'transfers_test.cc',
                      'unchanged_test.cc')

seccomp_dep = dependency('libseccomp')
executable('confine', 'confine.cc', include_directories: '../targets', dependencies: seccomp_dep)
executable('transfers', 'transfers.cc', include_directories: '../targets', dependencies: threads_dep)
# Tests compile these against other libcs. Here they are known only to the linter.
static_library('missing', 'missing.c', build_by_default: false)
executable('portable', 'portable.c', dependencies: threads_dep, build_by_default: false)

scenes = static_library(
  'scenes',
  'scenes/allocation.cc', 'scenes/children.cc', 'scenes/costs.cc', 'scenes/every_call.cc',
  'scenes/loader.cc', 'scenes/locks.cc', 'scenes/resources.cc', 'scenes/sampling.cc',
  'scenes/sandboxes.cc', 'scenes/saved_region.cc', 'scenes/scene.cc', 'scenes/signals.cc',
  'scenes/threads.cc', 'scenes/fibers.cc', 'scenes/signal_stacks.cc', 'scenes/sleeps.cc',
  include_directories: ['../support', '../targets'],
  override_options: ['optimization=0'],
)
neighbour_args = ['-D_GNU_SOURCE', '-fno-builtin']

# Lazy binding would take more stack than any hook.
scene_deps = [threads_dep, cpp.find_library('boost_context', static: true)]
executable('scenes', link_whole: scenes, link_args: '-Wl,-z,now', dependencies: scene_deps)
executable('scenes-own-malloc', 'neighbours/locking_allocator.c', c_args: neighbour_args,
           link_whole: scenes, dependencies: scene_deps)
# With all but libc, so that a test can link it against another one.
custom_target(output: 'scenes.o', input: scenes, build_by_default: true,
              command: [cpp.cmd_array(), '-r', '-o', '@OUTPUT@', '-Wl,--whole-archive', '@INPUT@',
                        '-Wl,--no-whole-archive', '-l:libboost_context.a', '-l:libstdc++.a'])

foreach name, build : {
  'locking-allocator': {'source': 'locking_allocator'},
  'interposer': {'source': 'interposer'},
  'thread-data': {'source': 'thread_data'},
  'early-library': {'source': 'early_library'},
  'earliest-library': {'source': 'early_library', 'link_args': ['-Wl,-z,initfirst']},
  'unversioned-conditions': {'source': 'old_conditions', 'link_args': ['-nostdlib']},
  'old-conditions': {
    'source': 'old_conditions',
    'c_args': host_machine.cpu_family() == 'x86_64' ? ['-DNAMES_VERSION'] : [],
  },
}
  shared_module(name, 'neighbours' / build['source'] + '.c', name_prefix: '',
                c_args: neighbour_args + build.get('c_args', []),
                link_args: build.get('link_args', []))
endforeach
