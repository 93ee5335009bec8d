# Meson's own b_sanitize would reach the programs that the tests profile, and those need their
# ordinary malloc. This dependency reaches only the agent and its collectors.
sanitizer_options = static_library(
  'sanitizer-options', 'options.cc',
  cpp_args: '-DPROFPACK_SANITIZER_LOG="@0@"'.format(get_option('sanitizer_log')),
  build_by_default: false,
)
sanitizer_args = ['-O0', '-fsanitize=address,undefined,float-cast-overflow',
                  '-fno-sanitize-recover=all']
if get_option('sanitize') == 'thread'
  # Unoptimised, the agent would be too slow to meet short-lived processes.
  sanitizer_args = ['-O1', '-fsanitize=thread']
  # Told of the sanitizer, protobuf's headers lay out a map otherwise than its library does.
  sanitizer_args += ['-U__SANITIZE_THREAD__', '-D_GLIBCXX_TSAN=1']
endif
if get_option('sanitize') != 'none'
  sanitizer_dep = declare_dependency(
    compile_args: sanitizer_args + ['-g1'],
    # As shared libraries they refuse to start behind a preloaded one, and UBSan ignores log_path.
    link_args: sanitizer_args + ['-static-libasan', '-static-libubsan', '-static-libtsan',
                                 '-Wl,--undefined=kSanitizerLog'],
    link_with: sanitizer_options,
  )
endif

executable('canary', 'canary.cc', dependencies: [sanitizer_dep, threads_dep],
           build_by_default: false)
