#include "collectors/linux/path_walk.h"

#include <fcntl.h>

#include "shell.h"

namespace profpack::test::fleet {

TEST_SUITE_BEGIN("fleet");

TEST_CASE("a path stays in its root, whether the kernel resolves it or profpack does") {
  shell(R"(mkdir -p root/a/b; printf inside >root/file; printf outside >file; cd root
           ln -s /file a/absolute; ln -s ../../../file a/b/upwards; ln -s a/b deep
           ln -s "$OLDPWD/file" away; ln -s loop loop)");
  const UniqueFd root = open_at(AT_FDCWD, "root", O_PATH);
  const bool is_by_kernel = each_of({"kernel", "profpack"}) == "kernel";
  const auto read = [&](const std::string& path) {
    const UniqueFd file = is_by_kernel ? open_in_root(root.get(), path)
                                       : walk_in_root(root.get(), path, [](auto&) { return true; });
    return read_start(reopen_regular(file, O_RDONLY), 100);
  };
  for (const char* path : {"/file", "../file", "/a/absolute", "deep/upwards", "deep/../absolute"}) {
    CHECK_MESSAGE(read(path) == "inside", path);
  }
  for (const char* path : {"/away", "/loop", "/none", "/a"})
    CHECK_MESSAGE(read(path).empty(), path);
}

TEST_SUITE_END();

}  // namespace profpack::test::fleet
