manual_lib = static_library(
  'manual',
  'bash_completion.cc', 'fish_completion.cc', 'man_pages.cc', 'zsh_completion.cc',
  dependencies: [fmt_dep, sanitizer_dep],
)
manual_dep = declare_dependency(link_with: manual_lib, include_directories: '.')
