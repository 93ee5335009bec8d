#include "collectors/model/stack.h"

#include <algorithm>
#include <mutex>
#include <string_view>
#include <type_traits>
#include <unordered_map>

namespace profpack {
namespace {

using Frames = std::vector<Frame>;

// An entry lasts as long as some stack has its frames.
struct InternTable {
  std::mutex mutex;
  std::unordered_map<std::size_t, std::weak_ptr<const Frames>> by_hash;
};

// Never destroyed: a stuck collector's thread may release its stacks after `main`.
InternTable& table() {
  static auto* const instance = new InternTable;
  return *instance;
}

struct Interned {
  explicit Interned(std::span<const Frame> given) : frames(given.begin(), given.end()) {}
  Interned(const Interned&) = delete;
  Interned& operator=(const Interned&) = delete;
  ~Interned() {
    const std::size_t hash = hash_of(frames);
    const std::scoped_lock lock{table().mutex};
    auto& entries = table().by_hash;
    const auto entry = entries.find(hash);
    if (entry != entries.end() && entry->second.expired()) entries.erase(entry);
  }

  Frames frames;
};

std::shared_ptr<const Frames> find_or_add(std::span<const Frame> frames) {
  const std::size_t hash = hash_of(frames);
  const std::scoped_lock lock{table().mutex};
  std::weak_ptr<const Frames>& entry = table().by_hash[hash];
  if (auto known = entry.lock()) return known;
  const auto added = std::make_shared<const Interned>(frames);
  std::shared_ptr<const Frames> shared{added, &added->frames};
  entry = shared;
  return shared;
}

}  // namespace

std::size_t hash_of(std::span<const Frame> frames) {
  static_assert(std::has_unique_object_representations_v<Frame>);
  return std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(frames.data()), frames.size_bytes()});
}

SharedVector<Frame> intern(std::span<const Frame> frames) {
  if (frames.empty()) return {};
  SharedVector<Frame> known{find_or_add(frames)};
  if (std::ranges::equal(known, frames)) return known;
  return {frames.begin(), frames.end()};  // other frames have the same hash
}

}  // namespace profpack
