#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <array>
#include <fstream>

#include "sampling.h"
#include "scene.h"

namespace {

KNOWN void keep_many_blocks(int count) {
  while (count-- > 0) EXPECT(keep(malloc(24)) != nullptr);
}

}  // namespace

SCENE(reuses_descriptors) {
  SHOW(open("/dev/null", O_RDONLY));
  closefrom(3);
  std::array<int, 2> ends{};
  EXPECT(pipe2(ends.data(), O_NONBLOCK) == 0 && write(ends[1], "intact", 6) == 6);
  for (int fd = 5; fd < 1024; ++fd) EXPECT(dup2(ends[fd % 2], fd) == fd);
  const auto check_all = [] {
    for (int fd = 3; fd < 1024; ++fd)
      EXPECT(fcntl(fd, F_GETPIPE_SZ) > 0 && fcntl(fd, F_GETFD) == 0);
  };
  keep_many_blocks(100'000);
  SHOW(in_child([&] {
    keep_many_blocks(100'000);
    check_all();
  }));
  check_all();
  std::array<char, 16> content{};
  SHOW(read(ends[0], content.data(), content.size() - 1));
  std::puts(content.data());
}

SCENE(closes_standard_input) {
  close(STDIN_FILENO);
  SHOW(in_child([] { SHOW(open("/dev/null", O_RDONLY)); }));
}

SCENE(uses_every_descriptor) {
  keep_many_blocks(1000);
  const auto open_all = [] {
    int count = 0;
    while (dup(STDIN_FILENO) >= 0) ++count;
    SHOW(count);
  };
  SHOW(in_child(open_all));
  open_all();
  SHOW(in_child(churn));
}

// The limit leaves room for its blocks, and 4 MiB.
SCENE(fills_its_address_space) {
  constexpr int kBlocks = 300'000;
  std::string pages;
  std::getline(std::ifstream{"/proc/self/statm"}, pages);
  const rlim_t bytes = std::stoul(pages) * getpagesize() + 32 * kBlocks + (4 << 20);
  const rlimit limit{bytes, bytes};
  SHOW(setrlimit(RLIMIT_AS, &limit));
  keep_many_blocks(kBlocks);
}

SCENE(forbids_files) {
  const rlimit none{0, 0};
  setrlimit(RLIMIT_FSIZE, &none);
  keep_many_blocks(100'000);
  SHOW(in_child([] { keep_many_blocks(1000); }));
}

SCENE(keeps_blocks) {
  keep_many_blocks(50'000);
  await_command();
}

SCENE(drops_its_user) {
  constexpr uid_t kNobody = 65'534;
  EXPECT(setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 && setuid(kNobody) == 0);
  EXPECT(prctl(PR_SET_DUMPABLE, 0) == 0);
  keep_many_blocks(1000);
  [[maybe_unused]] const auto busy = in_background([] { spin(100'000); });
  for (;;) {
    tell("dumpable", prctl(PR_GET_DUMPABLE));
    await_command();
  }
}
