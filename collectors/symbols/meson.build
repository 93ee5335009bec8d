collector_sources += files(
  'scope_names.cc',
  'debug_files.cc', 'debug_info.cc', 'demangle.cc', 'elf_file.cc', 'elf_summary.cc',
  'kernel_symbols.cc', 'module_symbols.cc', 'perf_map.cc', 'symbol_cache.cc', 'symbol_table.cc',
  'symbolizer.cc', 'unpacked_dwarf.cc', 'variables.cc',
)
collector_deps += [dependency('libdw'), dependency('libelf'), dependency('liblzma'), zlib_dep,
                   dependency('libdeflate'), dependency('libzstd'),
                   cpp.find_library('iberty', has_headers: 'libiberty/demangle.h')]
