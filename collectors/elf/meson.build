collector_sources += files('debug_files.cc', 'elf_file.cc', 'elf_summary.cc', 'go_table.cc',
                           'unpacked_dwarf.cc')
collector_deps += [dependency('libdw'), dependency('libelf'), dependency('liblzma'), zlib_dep,
                   dependency('libdeflate'), dependency('libzstd')]
