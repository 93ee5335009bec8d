# Each target, with no more than it needs.
fuzz_targets = {
  'bundle': report_dep,
  'elf_image': process_dep,
  'perf_record': process_dep,
  'proc_text': [process_dep, symbols_dep.partial_dependency(includes: true)],
  'profile': report_dep,
  'quantities': [process_dep, schedule_dep.partial_dependency(includes: true)],
  'region': process_dep,
  'unwind_tables': process_dep,
}
borrowed = {
  'proc_text': symbols_lib.extract_objects('perf_map.cc'),
  'quantities': [bundle_lib.extract_objects('units.cc'), schedule_lib.extract_objects('trigger.cc')],
}

test_sources += files('seeds_test.cc')
foreach name, needs : fuzz_targets
  test_sources += files(name + '.cc')
  if cpp.get_id() == 'clang'
    executable(
      'fuzz-' + name, name + '.cc',
      objects: borrowed.get(name, []),
      dependencies: needs,
      link_args: ['-fsanitize=fuzzer', '-Wl,--defsym=LLVMFuzzerTestOneInput=fuzz_' + name],
      build_by_default: false,
    )
  endif
endforeach
