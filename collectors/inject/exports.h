#pragma once

#include <elf.h>

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "collectors/code/image.h"

namespace profpack {

// The symbols that a module defines for others.
class Exports {
 public:
  explicit Exports(const Image& image);

  // False for a file whose table cannot be found, and which might therefore define anything.
  [[nodiscard]] bool are_known() const { return !symbols_.empty(); }

  // The symbol's default version.
  [[nodiscard]] std::optional<Elf64_Sym> find(std::string_view name) const;

 private:
  std::vector<std::byte> symbols_;
  std::vector<std::byte> names_;
  std::vector<std::byte> versions_;
};

}  // namespace profpack
