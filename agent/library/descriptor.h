#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace profpack::library {

// glibc before 2.33 exports no function of the stat family by its own name.
inline long stat_at(int folder, const char* path, struct stat& file, int flags = 0) {
  return syscall(SYS_newfstatat, folder, path, &file, flags);
}

// A descriptor for the length of one call; the library keeps none between calls. The host may close
// all descriptors meanwhile and reuse their numbers, so this knows its file by identity.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) { reset(fd); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(-1); }

  // Keeps `errno`. It moves off the standard streams' numbers, which a host may write to though it
  // has closed them.
  void reset(int fd) {
    const int saved_errno = errno;
    if (const int old = get(); old >= 0) close(old);
    fd_ = fd;
    if (fd >= 0 && fd <= STDERR_FILENO) {
      fd_ = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      close(fd);
    }
    if (fd_ >= 0) stat_at(fd_, "", file_, AT_EMPTY_PATH);
    errno = saved_errno;
  }

  // -1 if there is none, or if the number has come to mean another file.
  [[nodiscard]] int get() const {
    struct stat now{};
    const bool is_ours = fd_ >= 0 && stat_at(fd_, "", now, AT_EMPTY_PATH) == 0 &&
                         now.st_dev == file_.st_dev && now.st_ino == file_.st_ino;
    return is_ours ? fd_ : -1;
  }

 private:
  int fd_ = -1;
  struct stat file_{};
};

}  // namespace profpack::library
