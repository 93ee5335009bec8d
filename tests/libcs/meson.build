test_sources += files('libcs_test.cc')

# The tests compile these against each libc. Here they are known only to the linter.
executable('known', 'known.c', dependencies: threads_dep, build_by_default: false)
executable('linked', 'linked.c', dependencies: profpack_dep, build_by_default: false)
