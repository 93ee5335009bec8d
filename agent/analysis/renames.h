// Carries the names that a profile's frames were given into the parts of a bundle that hold
// frames as text: the thread dump, the findings and the trace.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/bundle/contents.h"
#include "collectors/symbols/module_symbols.h"

namespace profpack {

std::set<std::string> unnamed_frames_in_trace(const Contents& contents);

// Text that could mean two different frames, as in two builds of one program, is left as it is.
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
  [[nodiscard]] const Frames* find_unnamed(const std::string& name) const;
  [[nodiscard]] std::optional<std::string> rename_entry(std::string_view call,
                                                        std::string_view place) const;
  [[nodiscard]] std::string rename_thread_dump(std::string_view text) const;
  void rename_evidence(manifest::Finding::Evidence& evidence) const;
  [[nodiscard]] std::optional<std::string> rename_trace(const std::string& packed) const;

  std::map<Key, Frames> frames_;
  std::map<Key, std::string> creators_;  // empty where they disagree
  std::set<std::string> unclear_names_;
};

}  // namespace profpack
