#include <fmt/format.h>

#include <map>

#include "agent/bundle/thread_groups.h"
#include "agent/encoding/profile_encoder.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::string heading_of(const RawSample& thread) {
  std::map<std::string, std::string> labels;
  for (const Label& label : labels_of(thread)) {
    labels[label.key] = printable(std::get<std::string>(label.value));
  }
  const auto part = [&](const char* key, std::string_view before) {
    return labels[key].empty() ? "" : fmt::format("{}{}", before, labels[key]);
  };
  return fmt::format("{} [{}{}{}{}, thread {:?}, pid {}]", labels["tid"], labels["state"],
                     part("wait", " in "), part("waits_for", " for "), part("owner", ", held by "),
                     labels["thread"], labels["pid"]);
}

}  // namespace

std::string thread_dump_text(const RawProfile& threads, Symbolizer& symbolizer) {
  std::vector<ThreadGroup> groups;
  std::map<std::pair<Stack, std::optional<Stack>>, std::size_t> index;
  for (const RawSample& thread : threads.samples) {
    const auto [known, is_new] = index.try_emplace({thread.stack, thread.creator}, groups.size());
    if (is_new) {
      ThreadGroup& group = groups.emplace_back();
      group.stack = readable_frames(thread.stack, symbolizer);
      if (thread.creator) group.creator = creator_in(readable_frames(*thread.creator, symbolizer));
    }
    groups[known->second].headings.push_back(heading_of(thread));
  }
  std::string text;
  for (const ThreadGroup& group : groups)
    text += (text.empty() ? "" : "\n") + encode_thread_group(group);
  return text;
}

}  // namespace profpack
