# Linked into the probe as well, so it is built by the probe's rules.
unwind_lib = static_library(
  'unwind',
  'eh_frame.cc', 'expression.cc', 'row.cc', 'segments.cc', 'step.cc',
  cpp_args: in_target_args,
  override_options: in_target_options,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
