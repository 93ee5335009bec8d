agent_sources = []
agent_deps = []
foreach folder : ['formats', 'bundle', 'encoding', 'net', 'privacy', 'report', 'findings', 'store',
                  'analysis', 'capture', 'remote', 'telemetry', 'schedule', 'server', 'library',
                  'sidecar', 'manual', 'cli']
  subdir(folder)
endforeach

agent_lib = static_library(
  'agent', agent_sources,
  cpp_args: '-DPROFPACK_VERSION="@0@"'.format(meson.project_version()),
  cpp_pch: 'precompiled/agent.h',
  include_directories: 'library/include',
  dependencies: [collectors_dep, messages_dep] + agent_deps,
)
agent_dep = declare_dependency(link_with: agent_lib, dependencies: [collectors_dep, messages_dep])

profpack = executable('profpack', 'main.cc', dependencies: agent_dep, install: true)
