#include "agent/schedule/lock_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <thread>

namespace profpack {
namespace {

namespace fs = std::filesystem;

constexpr int kOpenFlags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
constexpr Duration kRetryInterval = 10ms;

// An owner unlinks the file before it unlocks, so a lock on an unlinked file does not count.
bool take_hold_of(const UniqueFd& file) {
  struct stat status{};
  return flock(file.get(), LOCK_EX | LOCK_NB) == 0 && fstat(file.get(), &status) == 0 &&
         S_ISREG(status.st_mode) && status.st_nlink > 0;
}

}  // namespace

LockFile::LockFile(const fs::path& folder, std::string_view name, Duration patience)
    : path_(folder / fmt::format(".profpack-{}.lock", name)) {
  for (const auto deadline = Clock::now() + patience; Clock::now() < deadline;) {
    UniqueFd file{open(path_.c_str(), kOpenFlags | O_CREAT, 0600)};
    if (!file) {
      throw std::runtime_error{fmt::format("cannot write {}: {}; choose another --dir",
                                           path_.string(), error_text(errno))};
    }
    // On a file system without locks, a bundle matters more than taking turns.
    if (take_hold_of(file) || errno == ENOLCK || errno == ENOSYS) {
      futimens(file.get(), nullptr);  // a killed owner may have left it long ago
      file_ = std::move(file);
      return;
    }
    std::this_thread::sleep_for(kRetryInterval);
  }
}

LockFile::~LockFile() {
  if (file_) unlink(path_.c_str());
}

Duration LockFile::age() const {
  std::error_code error;
  const auto taken = fs::last_write_time(path_, error);
  return error ? 0ns : fs::file_time_type::clock::now() - taken;
}

void clear_leftovers(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder, ignored}) {
    const fs::path name = entry.path().filename();
    if (fnmatch(".profpack-@(??????.tmp|+([0-9a-f])-@(run|write).lock)", name.c_str(),
                FNM_EXTMATCH) != 0) {
      continue;
    }
    const UniqueFd file{open(entry.path().c_str(), kOpenFlags)};
    if (file && take_hold_of(file)) unlink(entry.path().c_str());
  }
}

}  // namespace profpack
