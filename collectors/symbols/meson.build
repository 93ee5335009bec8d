collector_sources += files(
  'debug_info.cc', 'demangle.cc', 'go_names.cc', 'kernel_symbols.cc', 'module_symbols.cc',
  'perf_map.cc', 'scope_names.cc', 'split_dwarf.cc', 'symbol_cache.cc', 'symbol_table.cc',
  'symbolizer.cc', 'variables.cc',
)
collector_deps += cpp.find_library('iberty', has_headers: 'libiberty/demangle.h')

# Only the demangler, which needs nothing else of LLVM.
llvm_config = find_program('llvm-config-19', 'llvm-config-20', 'llvm-config-21', 'llvm-config')
llvm_folders = run_command(llvm_config, '--includedir', '--libdir', check: true).stdout().split()
collector_deps += declare_dependency(
  compile_args: ['-idirafter', llvm_folders[0]],
  dependencies: cpp.find_library('LLVMDemangle', dirs: llvm_folders[1], static: true),
)
