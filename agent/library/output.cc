#include "agent/library/output.h"

#include <poll.h>

#include <csignal>
#include <cstring>

#include "agent/library/descriptor.h"
#include "agent/library/text.h"

namespace profpack::library {
namespace {

constexpr int kStallMs = 30'000;  // of a FIFO's reader

// Blocks the signals that a write can raise, and discards those that it did.
class Harmless {
 public:
  Harmless() {
    sigpending(&pending_before_);
    sigset_t signals{};
    for (const int signal : kSignals) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, &mask_before_);
  }
  Harmless(const Harmless&) = delete;
  Harmless& operator=(const Harmless&) = delete;
  ~Harmless() {
    const int error = errno;
    const int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
    if ((error == EPIPE || error == EFBIG) && sigismember(&pending_before_, raised) == 0) {
      sigset_t one{};
      sigaddset(&one, raised);
      const timespec at_once{};
      sigtimedwait(&one, nullptr, &at_once);
    }
    pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
    errno = error;
  }

 private:
  static constexpr std::array kSignals{SIGPIPE, SIGXFSZ};
  sigset_t pending_before_{};
  sigset_t mask_before_{};
};

bool write_all(const Descriptor& file, std::string_view bytes) {
  if (file.get() < 0) return false;
  errno = 0;
  const Harmless harmless;
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
      continue;
    }
    pollfd wanted{file.get(), POLLOUT};
    if (errno != EINTR && (errno != EAGAIN || poll(&wanted, 1, kStallMs) == 0)) return false;
  }
  return true;
}

bool is_written_through(const char* path) {
  struct stat file{};
  return stat_at(AT_FDCWD, path, file, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(file.st_mode);
}

// A hidden file beside `path`, which is removed unless it is committed.
class PendingFile {
 public:
  explicit PendingFile(const char* path) : path_(path) {
    const char* slash = std::strrchr(path, '/');
    const int folder_size = slash != nullptr ? static_cast<int>(slash + 1 - path) : 0;
    name_ = formatted("%.*s.profpack-XXXXXX", folder_size, path);
    if (name_) file_.reset(mkostemp(name_.get(), O_CLOEXEC));
    if (file_.get() < 0) name_.reset();
  }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() {
    if (name_) unlink(name_.get());
  }

  [[nodiscard]] bool exists() const { return name_ != nullptr; }

  bool commit(std::string_view bytes) {
    if (!write_all(file_, bytes) || rename(name_.get(), path_) != 0) return false;
    name_.reset();
    return true;
  }

 private:
  const char* path_;
  Text name_;
  Descriptor file_;
};

Status cannot_write(const char* path) {
  return fail(PROFPACK_CANNOT_WRITE, "cannot write %s: %m; %s", path,
              errno == ENOSPC || errno == EDQUOT ? "free some space" : "choose another place");
}

}  // namespace

Status check_is_writable(const char* path) {
  struct stat file{};
  const bool exists = stat_at(AT_FDCWD, path, file) == 0;
  if (!exists && errno != ENOENT) return cannot_write(path);
  if (exists && S_ISDIR(file.st_mode)) {
    errno = EISDIR;
    return cannot_write(path);
  }
  if (exists && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0) return cannot_write(path);
  if (is_written_through(path)) return PROFPACK_OK;
  const PendingFile trial{path};
  return trial.exists() ? PROFPACK_OK : cannot_write(path);
}

Status write_file(const char* path, std::string_view bytes) {
  if (is_written_through(path)) {
    // Without O_NONBLOCK, a FIFO that nobody reads would hold the caller for ever.
    const Descriptor file{
        open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600)};
    return write_all(file, bytes) ? PROFPACK_OK : cannot_write(path);
  }
  PendingFile file{path};
  return file.exists() && file.commit(bytes) ? PROFPACK_OK : cannot_write(path);
}

void print_last_error() {
  errno = 0;
  const Harmless harmless;
  dprintf(STDERR_FILENO, "profpack: %s\n", profpack_last_error());
}

}  // namespace profpack::library
