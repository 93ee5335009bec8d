#include "agent/bundle/thread_groups.h"

#include <fmt/format.h>

#include <algorithm>

#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::string_view kHeading = "goroutine ";
constexpr std::string_view kCreator = "created by ";
constexpr std::size_t kMostFrames = 100'000;  // bounds the memory that a forged file can take

bool remove_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

// `text` starts with the frame's second line, if it has one.
SourceFrame take_frame(std::string_view call, std::string_view& text) {
  const bool is_inlined = !remove_suffix(call, "()") && remove_suffix(call, "(...)");
  SourceFrame frame{.name = std::string{call}, .is_inlined = is_inlined};
  if (!text.starts_with("\n\t")) return frame;
  const std::string_view place = take_word(text, "\n").substr(1);
  const std::string_view file = place.substr(0, place.rfind(':'));
  std::string_view numbers = place.substr(file.size());
  if (file != "?") frame.file = file;
  frame.line = parse_number<int>(take_word(numbers, ": ")).value_or(0);
  frame.offset = parse_number<std::uint64_t>(take_word(numbers, " +"), 16).value_or(0);
  return frame;
}

}  // namespace

std::optional<SourceFrame> creator_in(std::span<const SourceFrame> stack) {
  const auto found = std::ranges::find_if(stack, [](const SourceFrame& frame) {
    // Where std::thread's constructor is inlined for a lambda, only its file gives it away.
    return !frame.name.starts_with("std::") && !frame.name.starts_with("libstdc++") &&
           frame.file.find("/include/c++/") == std::string::npos;
  });
  return found != stack.end() ? std::optional{*found} : std::nullopt;
}

std::string place_text(const SourceFrame& frame, std::string_view no_source) {
  std::string text{no_source};
  if (!frame.file.empty()) text = fmt::format("{}:{}", frame.file, frame.line);
  return frame.offset != 0 ? fmt::format("{} +{:#x}", text, frame.offset) : text;
}

std::string encode_thread_group(const ThreadGroup& group) {
  std::string text;
  for (const std::string& heading : group.headings)
    text += fmt::format("{}{}:\n", kHeading, heading);
  for (const SourceFrame& frame : group.stack) {
    text +=
        fmt::format("{}({})\n\t{}\n", frame.name, frame.is_inlined ? "..." : "", place_text(frame));
  }
  if (!group.creator) return text;
  return text +
         fmt::format("{}{}\n\t{}\n", kCreator, group.creator->name, place_text(*group.creator));
}

ThreadGroup decode_thread_group(std::string_view text) {
  ThreadGroup group;
  while (!text.empty() && group.stack.size() + group.stray_lines.size() < kMostFrames) {
    std::string_view line = take_word(text, "\n");
    if (line.starts_with(kHeading) && group.stack.empty()) {
      remove_suffix(line, ":");
      group.headings.emplace_back(line.substr(kHeading.size()));
    } else if (line.starts_with(kCreator)) {
      group.creator = take_frame(line.substr(kCreator.size()), text);
    } else if (line.ends_with("()") || line.ends_with("(...)")) {
      group.stack.push_back(take_frame(line, text));
    } else if (!line.empty()) {
      group.stray_lines.emplace_back(trimmed(line));
    }
  }
  return group;
}

std::string_view take_thread_group(std::string_view& file) {
  const std::string_view group = file.substr(0, std::min(file.find("\n\n"), file.size()) + 1);
  file.remove_prefix(std::min(group.size() + 1, file.size()));
  return group;
}

}  // namespace profpack
