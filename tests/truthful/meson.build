truthful_target = {'cpp_args': usual_args, 'include_directories': '../targets',
                   'dependencies': threads_dep}

foreach name : ['odd_stacks', 'shares', 'signalled', 'unseen']
  executable(name, name + '.cc', kwargs: truthful_target)
endforeach

chain_host = static_library('chain-host', 'chain_host.cc', kwargs: truthful_target)
executable('chain-host', link_whole: chain_host)

# One chain of calls, built in the ways that have confused other profilers.
chain_args = usual_args + ['-ffunction-sections', '-fvisibility=hidden']
chain = static_library('chain', 'chain.cc', cpp_args: chain_args)
foreach linker : ['bfd', 'gold', 'lld', 'mold']
  by_linker = ['-fuse-ld=' + linker, '-Wl,--build-id']
  executable(linker + '-pie', link_whole: [chain, chain_host], link_args: by_linker + ['-pie'])
  executable(linker + '-fixed', link_whole: [chain, chain_host], link_args: by_linker + ['-no-pie'])
  shared_module(linker + '-shared', link_whole: chain, link_args: by_linker, name_prefix: '')
endforeach

foreach name, args : {
  'a': [],
  'b': ['-DSIDE=b'],
  'pruned': ['-gdwarf-4', '-Wl,--gc-sections'],
  'split': ['-gsplit-dwarf'],
  'zipped': ['-gz'],
  'lto': ['-flto'],
  'based': ['-Wl,-Ttext-segment=0x3000000', '-Wl,-z,max-page-size=0x200000'],
  'packed': ['-Wl,-z,noseparate-code'],
}
  compiling = []
  foreach arg : args
    compiling += arg.startswith('-Wl') ? [] : [arg]
  endforeach
  shared_module('chain-' + name, 'chain.cc', name_prefix: '', link_args: args,
                cpp_args: chain_args + compiling)
endforeach

test_sources += files('delivery_test.cc', 'gaps_test.cc', 'shares_test.cc', 'sources.cc',
                      'stacks_test.cc', 'stops_test.cc', 'symbols_test.cc')

if host_machine.cpu_family() == 'x86_64'
  executable('machine_code', 'machine_code.cc', kwargs: truthful_target)
  test_sources += files('machine_code_test.cc')
endif
test_sources += files('names_test.cc', 'remedies_test.cc', 'surroundings_test.cc')
