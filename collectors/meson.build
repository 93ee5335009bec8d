# Code that runs inside a target needs nothing but libc, and its hooks rely on tail calls.
in_target_args = ['-fno-exceptions', '-fno-rtti', '-fasynchronous-unwind-tables',
                  '-U_GLIBCXX_ASSERTIONS']
if get_option('sanitize') == 'address'
  # Traps need no library. A program's own sanitizer would make the probe stand back.
  in_target_args += ['-fsanitize=undefined,float-cast-overflow', '-fsanitize-undefined-trap-on-error']
endif
in_target_options = ['optimization=2', 'b_sanitize=none']

subdir('unwind')
subdir('in_target')

collector_sources = []
collector_deps = []
collector_args = []
foreach folder : ['base', 'model', 'linux', 'elf', 'code', 'symbols', 'stacks', 'link', 'target',
                  'threads', 'core', 'feed', 'resident', 'inject', 'profiles', 'system', 'history']
  subdir(folder)
endforeach

common_deps = [fmt_dep, threads_dep, sanitizer_dep, declare_dependency(compile_args: quick_build)]
collectors_lib = static_library(
  'collectors', collector_sources,
  cpp_args: collector_args,
  implicit_include_directories: false,  # or linux/ would hide the kernel's headers
  cpp_pch: 'precompiled/collectors.h',
  link_with: unwind_lib,
  dependencies: common_deps + collector_deps,
)
collectors_dep = declare_dependency(link_with: collectors_lib, dependencies: common_deps)
