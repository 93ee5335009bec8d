process_lib = static_library(
  'process',
  'address_space.cc', 'cgroup.cc', 'cpu_ledger.cc', 'file_root.cc', 'frame_size.cc', 'go_frames.cc', 'image.cc',
  'io.cc', 'member.cc', 'module_catalog.cc', 'perf_event.cc', 'perf_sampler.cc', 'probe_region.cc',
  'probe_snapshot.cc', 'proc_text.cc', 'process.cc', 'process_search.cc', 'process_tree.cc',
  'ptrace_sampler.cc', 'region_inbox.cc', 'sleep_sampler.cc', 'stack_walker.cc', 'syscall_names.cc',
  'thread_census.cc', 'thread_dump.cc', 'thread_reader.cc', 'thread_stop.cc', 'timer_sampler.cc',
  'wait_reason.cc',
  'descriptor_shelf.cc', 'engine_link.cc', 'filter_cost.cc', 'probe_timers.cc', 'site_list.cc',
  'suspension.cc', 'thread_time_sampler.cc', 'unfit_program.cc',
  dependencies: [unwind_dep, region_layout_dep, fmt_dep, threads_dep, sanitizer_dep,
                 cpp.find_library('Zydis', has_headers: 'Zydis/Zydis.h')],
)
process_dep = declare_dependency(
  link_with: process_lib,
  include_directories: '.',
  dependencies: [unwind_dep, region_layout_dep, fmt_dep, threads_dep, sanitizer_dep],
)
