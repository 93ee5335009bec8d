#include "agent/encoding/thread_text.h"

#include <fmt/format.h>

#include <map>

#include "agent/encoding/profile_encoder.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::string heading_of(const RawSample& thread) {
  std::map<std::string, std::string> labels;
  for (const Label& label : thread.labels) {
    labels[label.key] = printable(std::get<std::string>(label.value));
  }
  const auto part = [&](const char* key, std::string_view before) {
    return labels[key].empty() ? "" : fmt::format("{}{}", before, labels[key]);
  };
  return fmt::format("goroutine {} [{}{}{}{}, thread {:?}, pid {}]:\n", labels["tid"],
                     labels["state"], part("wait", " in "), part("waits_for", " for "),
                     part("owner", ", held by "), labels["thread"], labels["pid"]);
}

std::string place_of(const SourceFrame& frame) {
  return fmt::format("\t{}:{}{}\n", frame.file.empty() ? "?" : frame.file, frame.line,
                     frame.offset != 0 ? fmt::format(" +{:#x}", frame.offset) : "");
}

std::string body_of(const RawSample& thread, Symbolizer& symbolizer) {
  return frames_text(readable_frames(thread.stack, symbolizer)) +
         (thread.creator ? creator_text(readable_frames(*thread.creator, symbolizer)) : "");
}

}  // namespace

std::string frames_text(std::span<const SourceFrame> frames) {
  std::string text;
  for (const SourceFrame& frame : frames) {
    text += fmt::format("{}({})\n{}", frame.name, frame.is_inlined ? "..." : "", place_of(frame));
  }
  return text;
}

// std::thread's own frames say nothing about who wanted the thread.
std::string creator_text(std::span<const SourceFrame> creator) {
  for (const SourceFrame& frame : creator) {
    // Inlined for a lambda, its constructor has no qualified name.
    if (frame.name.starts_with("std::") || frame.name.starts_with("libstdc++") ||
        frame.file.find("/include/c++/") != std::string::npos) {
      continue;
    }
    return fmt::format("created by {}\n{}", frame.name, place_of(frame));
  }
  return {};
}

std::string thread_dump_text(const RawProfile& threads, Symbolizer& symbolizer) {
  struct Group {
    const RawSample* first;
    std::string headings;
  };
  std::vector<Group> groups;
  std::map<std::pair<Stack, std::optional<Stack>>, std::size_t> index;
  for (const RawSample& thread : threads.samples) {
    const auto [known, is_new] = index.try_emplace({thread.stack, thread.creator}, groups.size());
    if (is_new) groups.push_back({&thread});
    groups[known->second].headings += heading_of(thread);
  }
  std::string text;
  for (const Group& group : groups) {
    text += fmt::format("{}{}{}", text.empty() ? "" : "\n", group.headings,
                        body_of(*group.first, symbolizer));
  }
  return text;
}

}  // namespace profpack
