// The new names that symbolize found, by the old ones. The thread dump, the findings and the trace
// hold no addresses, so their frames are renamed through this table.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "agent/bundle/contents.h"
#include "agent/bundle/thread_groups.h"

namespace profpack {

std::set<std::string> unnamed_frames_in_trace(const Contents& contents);

// An old name that stands for two different frames, as in two builds of one program, is kept.
class Renames {
 public:
  using Frames = std::vector<SourceFrame>;

  // `frames` are printable, innermost first. If they are empty, this frame stays as it was.
  void add(const std::string& old_name, const Frames& frames);

  // `stack` starts with the frames of `old_name`, and goes on with their callers.
  void add_creator(const std::string& old_name, const Frames& frames, const Frames& stack);

  void apply_to(Contents& contents) const;

 private:
  // A named frame is told apart by its offset in the function; an unnamed one has 0.
  using Key = std::pair<std::string, std::uint64_t>;

  static Key key_of(const std::string& old_name, const Frames& frames);
  [[nodiscard]] const Frames* find(const Key& key) const;
  // For a frame that is only a name. It changes only if that is `module+0x1f` or `function+0x1f`.
  [[nodiscard]] Frames renamed(const std::string& name) const;
  void rename(ThreadGroup& group) const;
  void rename(manifest::Finding& finding) const;
  [[nodiscard]] std::string rename_thread_dump(std::string_view file) const;

  std::map<Key, Frames> frames_;
  std::map<Key, std::optional<SourceFrame>> creators_;  // empty where the stacks disagree
  std::set<std::string> ambiguous_names_;
};

}  // namespace profpack
