#include "collectors/inject/loader_mapping.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <random>
#include <thread>

#include "collectors/base/obstacle.h"
#include "collectors/inject/probe_file.h"

namespace profpack {
namespace {

using loader::Outcome;

constexpr Duration kLoadingPatience = 5s;
constexpr std::uint64_t kPageBytes = 4096;

bool sees_same_file(const Process& process, const std::string& path) {
  struct stat ours{};
  struct stat theirs{};
  return stat(path.c_str(), &ours) == 0 &&
         fstatat(process.folder(), (process.path_of("root") + path).c_str(), &theirs, 0) == 0 &&
         ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

template <std::size_t kSize>
void copy_if_it_fits(const std::string& text, std::array<char, kSize>& to) {
  if (text.size() < kSize) text.copy(to.data(), text.size());
}

}  // namespace

LoaderMapping::LoaderMapping(const Process& process, const UniqueFd& memory, const Runtime& runtime,
                             const region::Rates& rates)
    : memory_(memory),
      probe_(loadable_probe()),
      request_{.libc = runtime.functions, .rates = rates, .probe_bytes = probe_.size()} {
  std::random_device random;
  request_.mark = std::uniform_int_distribution<std::uint64_t>{1}(random);
  copy_if_it_fits(fmt::format(".profpack-{:x}", request_.mark), request_.folder_name);
  if (const std::string path = find_probe(); sees_same_file(process, path)) {
    copy_if_it_fits(path, request_.installed_probe);
  }
}

bool LoaderMapping::start_on(BorrowedThread& thread, const region::Injection& lease) {
  const std::uint64_t bytes =
      (loader::kProbeOffset + probe_.size() + loader::kStackBytes) / kPageBytes * kPageBytes;
  // It is never both writable and executable: /proc writes where the process may not.
  const auto mapped = thread.system_call(
      SYS_mmap, {0, bytes, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, ~0ULL, 0});
  if (!mapped) return false;
  if (*mapped < 0) {
    throw Unavailable{"it may not map memory for code: " + error_text(static_cast<int>(-*mapped)),
                      "check its limit on address space, and its security policy"};
  }
  address_ = *mapped;
  request_.lease = lease;
  thread.describe_wait(request_);
  const UniqueFd memory = thread.open_memory();
  const int fd = memory.get();
  if (write_at(fd, address_, loader_code()) &&
      write_at(fd, address_ + loader::kRequestOffset, bytes_of(request_)) &&
      write_at(fd, address_ + loader::kProbeOffset, std::as_bytes(std::span{probe_}))) {
    return thread.enter_loader(address_, bytes);
  }
  thread.system_call(SYS_munmap, {address_, bytes});
  throw Unavailable{"the kernel does not let profpack write code into it", kRestartRemedy};
}

bool LoaderMapping::await_outcome() const {
  for (const auto start = Clock::now(); Clock::now() - start < kLoadingPatience;) {
    loader::LoadRequest seen{};
    read_at(memory_.get(), address_ + loader::kRequestOffset, bytes_of(seen));
    if (seen.mark != request_.mark) return false;
    if (seen.outcome == Outcome::kAttached) return true;
    if (seen.outcome == Outcome::kFailed) {
      seen.error.back() = '\0';
      throw Unavailable{fmt::format("the probe did not load: {}",
                                    seen.error[0] != '\0' ? seen.error.data()
                                                          : "it has no place for the probe's file"),
                        "mount /proc or a writable /tmp for it, or start it with: profpack run "
                        "--exec -- COMMAND"};
    }
    std::this_thread::sleep_for(Clock::now() - start < 20ms ? 100us : 5ms);
  }
  throw Unavailable{
      "a thread has begun to load the probe, and is not done after 5s",
      "see with --only thread what it waits for; if that never comes, restart the process"};
}

}  // namespace profpack
