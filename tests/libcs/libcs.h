// Builds C programs against each libc that this machine has.
#pragma once

#include <cstdlib>

#include "collectors/base/text.h"
#include "testing.h"

namespace profpack::test {

struct Libc {
  // tests/run-long lists folders in PROFPACK_TEST_GLIBCS, each a sysroot or a Debian root.
  static Arguments all(Arguments names) {
    const char* roots = std::getenv("PROFPACK_TEST_GLIBCS");  // NOLINT(concurrency-mt-unsafe)
    for (const auto root : words_of(roots != nullptr ? roots : "", ":")) names.emplace_back(root);
    return names;
  }

  static Libc each(const Arguments& names = {"host", "musl"}) { return {each_of(all(names))}; }

  void compile(const std::string& source, const std::string& output,
               const Arguments& options = {"-pthread", "-ldl"}) const {
    const Result result =
        run(compiler() + Arguments{"-O2", "-Wl,--build-id", "-o", output, source_file(source)} +
            options);
    REQUIRE_MESSAGE(result.status == 0, result.err);
  }

  std::string name;

 private:
  [[nodiscard]] Arguments compiler() const {
    if (name == "host" || name == "musl") return {name == "host" ? "cc" : "musl-gcc"};
    const bool is_sysroot = fs::exists(name + "/lib64/libc.so.6");
    const std::string folder = name + (is_sysroot ? "/lib64" : "/usr/lib/x86_64-linux-gnu");
    Arguments command{"cc", "-Wl,--dynamic-linker=" + folder + "/ld-linux-x86-64.so.2",
                      "-Wl,--disable-new-dtags,-rpath," + folder};
    if (!is_sysroot) return command;
    const std::string libgcc = name + "/../../lib";
    return command + Arguments{"--sysroot=" + name, "-B" + name + "/usr/lib64", "-L" + folder,
                               "-L" + libgcc, "-Wl,-rpath," + libgcc};
  }
};

}  // namespace profpack::test
