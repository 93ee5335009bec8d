test_sources += files('seeds_test.cc')
foreach name : ['bundle', 'core', 'elf_image', 'perf_record', 'proc_text', 'profile', 'quantities',
                'region', 'unwind_tables', 'lock_memory', 'attachment', 'rpm_database']
  test_sources += files(name + '.cc')
  if cpp.get_id() == 'clang'
    executable(
      'fuzz-' + name, name + '.cc',
      dependencies: name in ['attachment', 'bundle', 'profile', 'quantities'] ? agent_dep : collectors_dep,
      link_args: ['-fsanitize=fuzzer', '-Wl,--defsym=LLVMFuzzerTestOneInput=fuzz_' + name],
      build_by_default: false,
    )
  endif
endforeach
