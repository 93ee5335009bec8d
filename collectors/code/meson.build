collector_sources += files(
  'address_space.cc', 'allocators.cc', 'call_graph.cc', 'frame_size.cc', 'go_frames.cc', 'image.cc',
  'code_paths.cc', 'linkage.cc', 'loop_code.cc', 'module_catalog.cc', 'runtimes.cc',
  'stack_effect.cc',
)
collector_deps += cpp.find_library('Zydis', has_headers: 'Zydis/Zydis.h')
