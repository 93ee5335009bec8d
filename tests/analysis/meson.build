test_sources += files('diff_test.cc', 'fixtures.cc', 'merge_test.cc', 'show_test.cc',
                      'symbolize_test.cc')

shop = executable('shop', 'shop.cc', cpp_args: usual_args, include_directories: '../targets',
                  dependencies: threads_dep)
foreach suffix, args : {'gold': ['-fuse-ld=gold'], 'nopie': ['-no-pie']}
  executable('shop-' + suffix, objects: shop.extract_objects('shop.cc'), link_args: args,
             link_language: 'cpp', dependencies: threads_dep)
endforeach
executable('shop-next', 'shop.cc', cpp_args: usual_args + ['-DNEXT_RELEASE'],
           include_directories: '../targets', dependencies: threads_dep)
