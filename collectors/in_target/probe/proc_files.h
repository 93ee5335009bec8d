// Reads /proc with only the calls that the loader makes too. It uses a descriptor briefly, so call
// it only while the process has one thread, or is dying.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace profpack::probe {

// 0 if the file cannot be opened.
std::uint64_t inode_of(const char* path);

// The start of the file's first line, without the newline. Empty if it cannot be read.
std::string_view read_first_line(const char* path, std::span<char> buffer);

// The last number on the line of /proc/self/status that starts with `key`.
std::optional<std::uint64_t> status_number(std::string_view key);

// 0 if it has none, or cannot be read.
long parent_of(long pid);

}  // namespace profpack::probe
