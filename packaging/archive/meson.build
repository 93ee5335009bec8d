# Only packaging/build-archive builds these.
executable('launcher', 'launcher.cc', link_args: ['-static', '-Wl,--gc-sections'],
           build_by_default: false)
shared_library('nss_getent', 'host.cc', soversion: '2', build_by_default: false,
               dependencies: dependency('libcurl').partial_dependency(compile_args: true))
