subdir('bundle')
subdir('server')
subdir('cli')

profpack = executable('profpack', 'main.cc', dependencies: cli_dep, install: true)
