#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "collectors/view/process_view.h"

namespace profpack {

// The memory of a process whose threads all stand still. Any of it may be corrupt or missing.
class StandingProcess {
 public:
  explicit StandingProcess(const ProcessView& view)
      : inner_pid_(view.inner_id(view.pid()).value_or(view.pid())),
        memory_(view.open_memory(ProcessView::Access::kRead)),
        mappings_(view.mappings()) {}

  [[nodiscard]] pid_t inner_pid() const { return inner_pid_; }
  [[nodiscard]] const std::vector<Mapping>& mappings() const { return mappings_; }

  // Null if nothing is mapped there.
  [[nodiscard]] const Mapping* mapping_at(std::uint64_t address) const {
    const auto after = std::ranges::upper_bound(mappings_, address, {}, &Mapping::start);
    return after != mappings_.begin() && address < after[-1].end ? &after[-1] : nullptr;
  }

  // As many as can be read.
  template <typename T>
  [[nodiscard]] std::vector<T> read_array(std::uint64_t address, std::size_t most) const {
    std::vector<T> items(memory_ ? most : 0);
    if (!items.empty()) {
      items.resize(memory_->read(address, std::as_writable_bytes(std::span{items})) / sizeof(T));
    }
    return items;
  }

  template <typename T = std::uint64_t>
  [[nodiscard]] std::optional<T> read(std::uint64_t address) const {
    T item{};
    const auto bytes = std::as_writable_bytes(std::span{&item, 1});
    const bool is_whole = memory_ && memory_->read(address, bytes) == bytes.size();
    return is_whole ? std::optional{item} : std::nullopt;
  }

  [[nodiscard]] std::uint64_t word_or_zero(std::uint64_t address) const {
    return read(address).value_or(0);
  }

  // Up to its NUL.
  [[nodiscard]] std::string read_text(std::uint64_t address, std::size_t most) const {
    const std::vector<char> text = read_array<char>(address, most);
    return {text.begin(), std::ranges::find(text, '\0')};
  }

 private:
  pid_t inner_pid_;
  std::unique_ptr<const Memory> memory_;
  std::vector<Mapping> mappings_;
};

}  // namespace profpack
