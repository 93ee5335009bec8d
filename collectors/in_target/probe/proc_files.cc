#include "collectors/in_target/probe/proc_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {
namespace {

// Calls `wants_more` with each character. A list of groups can make a status file any length.
void scan(const char* path, auto wants_more) {
  const Permit permit;
  if (!permit.covers(set_of({SYS_openat, SYS_close}))) return;
  const long fd = permit.call(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return;
  std::array<char, 2048> buffer{};
  for (long size = 0; (size = permit.call(SYS_read, fd, buffer.data(), buffer.size())) > 0;) {
    if (!std::all_of(buffer.begin(), buffer.begin() + size, wants_more)) break;
  }
  permit.call(SYS_close, fd);
}

std::optional<std::uint64_t> number_in(const char* path, std::string_view key) {
  std::optional<std::uint64_t> number;
  std::size_t column = 0;
  bool line_matches = true;
  scan(path, [&](char letter) {
    if (letter == '\n') {
      column = 0;
      line_matches = true;
      return !number;
    }
    if (column < key.size()) {
      line_matches &= letter == key[column++];
    } else if (line_matches) {
      number = letter >= '0' && letter <= '9' ? number.value_or(0) * 10 + (letter - '0') : 0;
    }
    return true;
  });
  return number;
}

}  // namespace

std::uint64_t inode_of(const char* path) {
  const long fd = system_call(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return 0;
  // Through libc, which uses the same system call as its loader did, so a filter allows it.
  struct stat file{};
  if (definition<"fstat", find_libc_definition>() != nullptr) {
    call_libc<"fstat">(static_cast<int>(fd), &file);
  } else {
    call_libc<"__fxstat">(1, static_cast<int>(fd), &file);  // its name before glibc 2.33
  }
  system_call(SYS_close, fd);
  return file.st_ino;
}

std::string_view read_first_line(const char* path, std::span<char> buffer) {
  std::size_t size = 0;
  scan(path, [&](char letter) {
    if (letter == '\n' || size == buffer.size()) return false;
    buffer[size++] = letter;
    return true;
  });
  return {buffer.data(), size};
}

std::optional<std::uint64_t> status_number(std::string_view key) {
  return number_in("/proc/self/status", key);
}

long parent_of(long pid) {
  std::array<char, 40> path{};
  char* start = path.end() - 1;
  const auto prepend = [&](std::string_view text) {
    start = std::copy_backward(text.begin(), text.end(), start);
  };
  prepend("/status");
  for (; pid > 0; pid /= 10) *--start = static_cast<char>('0' + pid % 10);
  prepend("/proc/");
  return static_cast<long>(number_in(start, "PPid:").value_or(0));
}

}  // namespace profpack::probe
