// The memory and the code that a wait for a lock is told by.
#include <algorithm>
#include <array>

#include "collectors/threads/lock_code.h"
#include "collectors/threads/lock_layouts.h"
#include "collectors/threads/python_locks.h"
#include "fuzz_target.h"

namespace profpack::fuzz {
namespace {

class InputMemory final : public Memory {
 public:
  explicit InputMemory(std::span<const std::byte> bytes) : bytes_(bytes) {}

  std::size_t read(std::uint64_t address, std::span<std::byte> out) const override {
    if (address >= bytes_.size()) return 0;
    const std::size_t count = std::min(out.size(), bytes_.size() - address);
    std::ranges::copy(bytes_.subspan(address, count), out.begin());
    return count;
  }

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace

// The input is a whole address space, and starts with the stack of thread 7.
FUZZ_TARGET(lock_memory, input) {
  lock_code_of(as_bytes(input));
  const InputMemory memory{as_bytes(input)};
  for (const std::uint64_t word : {8, 12, 64, 0x2d0, 0x628}) {
    find_lock(word, memory);
    is_musl_condition(word, memory);
    for (const bool is_shared : {false, true})
      MUST_HOLD(find_joined(word, 2, is_shared, memory).value_or(1) > 0);
  }

  const std::array mappings{Mapping{.end = input.size()}};
  const PointerReader pointers{memory, mappings};
  for (const char* file : {"python3.8", "python3.11", "libpython3.14.so"}) {
    auto python = PythonReader::of(file, pointers);
    if (!python) continue;
    python->awaited_lock(7, {.arguments = {64}});
    for (const std::string& function : python->functions_of(7, 32)) {
      MUST_HOLD(function.ends_with(')') && function.find('\n') == std::string::npos);
    }
  }
}

}  // namespace profpack::fuzz
