agent_sources += files(
  'bash_completion.cc', 'fish_completion.cc', 'man_pages.cc', 'zsh_completion.cc',
)
