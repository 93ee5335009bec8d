executable('demo', 'demo.cc', dependencies: threads_dep)
subdir('archive')

data_dir = get_option('datadir')
doc_dir = data_dir / 'doc' / 'profpack'
prefix = get_option('prefix')
config_file = prefix / get_option('sysconfdir') / 'profpack.toml'

custom_target(
  'manual',
  command: [profpack, 'manual', '@OUTDIR@'],
  output: ['profpack.bash', '_profpack', 'profpack.fish', 'man1'],
  install: true,
  install_dir: [data_dir / 'bash-completion/completions', data_dir / 'zsh/site-functions',
                data_dir / 'fish/vendor_completions.d', get_option('mandir')],
)
install_data('../README.md', '../CHANGELOG.md', install_dir: doc_dir)
install_subdir('../docs', install_dir: doc_dir)

paths = {
  'program': prefix / get_option('bindir') / 'profpack',
  'probe': prefix / probe_dir / 'libprofpack-probe.so',
  'config': config_file,
  'examples': prefix / doc_dir / 'examples',
  'sandbox': import('fs').read('systemd/sandbox.conf').strip(),
}
foreach unit : ['profpack.service', 'profpack.socket', 'profpack-capture@.service',
                'profpack-capture@.timer']
  configure_file(input: 'systemd' / unit.replace('@', '') + '.in', output: unit,
                 configuration: paths, install_dir: get_option('systemd_unit_dir'))
endforeach
foreach example : ['probe.conf', 'profpack.cron', 'profpack.toml']
  configure_file(input: 'examples' / example + '.in', output: example,
                 configuration: paths, install_dir: doc_dir / 'examples')
endforeach

install_subdir('kubernetes', install_dir: doc_dir / 'examples')
install_subdir('nomad', install_dir: doc_dir / 'examples')

# install_data would overwrite what the administrator has written there.
meson.add_install_script(
  'install-if-absent',
  configure_file(input: 'systemd/empty.toml.in', output: 'empty.toml', configuration: paths),
  config_file,
)
