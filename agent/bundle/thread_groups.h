// The thread dump as data, and the only code that knows the layout of threads.txt. The file loses
// nothing, so it is how every version of a bundle stores the dump.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/symbols/module_symbols.h"

namespace profpack {

// Threads that have the same stack and creator. A frame has no `system_name` here.
struct ThreadGroup {
  std::vector<std::string> headings;  // one for each thread, as in `812 [running, ...]`
  std::vector<SourceFrame> stack;     // leaf first
  std::optional<SourceFrame> creator;
  std::vector<std::string> stray_lines;  // none unless someone else wrote the file
};

// The frame that asked for a thread, in the stack that created it. std::thread's are passed over.
std::optional<SourceFrame> creator_in(std::span<const SourceFrame> stack);

// In the file, an empty line parts each group from the next.
std::string encode_thread_group(const ThreadGroup& group);
// Takes any text, since a stranger's bundle may hold any.
ThreadGroup decode_thread_group(std::string_view text);
// Removes the first group's text, and the empty line after it.
std::string_view take_thread_group(std::string_view& file);

// "file.cc:12 +0x1f", with `no_source` in the place of an unknown file and line.
std::string place_text(const SourceFrame& frame, std::string_view no_source = "?:0");

}  // namespace profpack
