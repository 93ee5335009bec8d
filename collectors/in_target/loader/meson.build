loader_code = custom_target(
  'loader-code',
  output: 'loader_code.cc',
  command: [find_program('embed'), meson.project_source_root(), cpp.cmd_array(),
            get_option('werror') ? ['-Werror'] : []],
  depend_files: ['loader.cc', 'loader.ld', '../../region/direct_call.h',
                 '../../region/load_request.h', '../../region/region_layout.h'],
  capture: true,
)
