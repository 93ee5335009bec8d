#include <doctest/doctest.h>

#include <vector>

#include "collectors/code/frame_size.h"
#include "collectors/unwind/step.h"

namespace profpack::test {
namespace {

using namespace unwind;
using Bytes = std::vector<std::uint8_t>;

constexpr std::uint64_t kFunction = 0x1000;
constexpr std::uint64_t kStack = 0x8000;

template <typename T>
MemoryView view_of(const std::vector<T>& items, std::uint64_t start) {
  return {start, start + items.size() * sizeof(T),
          reinterpret_cast<const std::byte*>(items.data())};
}

// Steps once, by these instructions after the usual common ones.
Step step_by(const Bytes& instructions, Registers& registers,
             const std::vector<std::uint64_t>& stack = {10, 11, 12, 13}) {
  Bytes bytes{0x0c, kSp, 8, 0x80 | kReturnAddress, 1};
  const std::uint64_t common = bytes.size();
  for (const std::uint8_t byte : instructions) bytes.push_back(byte);
  const Fde fde{{kFunction, kFunction + 64}, {0, common}, {common, bytes.size()}, 1, -8};
  const auto row = find_row(view_of(bytes, 0), fde, registers.pc());
  return row ? step(*row, view_of(bytes, 0), view_of(stack, kStack), registers) : Step::kFailed;
}

}  // namespace

TEST_SUITE_BEGIN("unwind");

TEST_CASE("a row holds from its own instruction on") {
  const Bytes after_push{0x41, 0x0e, 16, 0x80 | kFp, 2};
  Registers at_entry{kFunction, kStack};
  CHECK(step_by(after_push, at_entry) == Step::kToCaller);
  CHECK(at_entry.pc() == 10);
  Registers inside{kFunction + 1, kStack};
  CHECK(step_by(after_push, inside) == Step::kToCaller);
  CHECK(inside.pc() == 11);
  CHECK(inside.get(kFp) == 10);
  CHECK(inside.sp() == kStack + 16);
}

TEST_CASE("wrong tables end the walk") {
  const auto outcome = [](const Bytes& instructions) {
    Registers registers{kFunction, kStack};
    return step_by(instructions, registers);
  };
  CHECK(outcome({0x07, kReturnAddress}) == Step::kOutermost);
  CHECK(outcome({0x0e, 0x7f}) == Step::kFailed);                         // outside the stack
  CHECK(outcome({0x0e, 0, 0x80 | kReturnAddress, 0}) == Step::kFailed);  // leads back to itself
  CHECK(outcome({0x0d, kFp}) == Step::kFailed);   // by a register that is unknown
  CHECK(outcome({0x0b}) == Step::kFailed);        // restores what was never remembered
  CHECK(outcome({0x0f, 0x7f}) == Step::kFailed);  // an expression past the end
}

#if defined(__x86_64__)

TEST_CASE("a linkage stub's expression tells whether it has pushed yet") {
  const Bytes stub{0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22};
  Registers before{kFunction + 6, kStack};
  Registers after{kFunction + 11, kStack};
  step_by(stub, before);
  step_by(stub, after);
  CHECK(before.pc() == 10);
  CHECK(after.pc() == 11);
}

TEST_CASE("a frame's size is read from its code, or refused") {
  const auto size_at_end = [](const Bytes& code) {
    const auto sizes = frame_sizes_at(std::as_bytes(std::span{code}), code.size() - 1);
    return sizes.size() == 1 ? std::optional{sizes[0]} : std::nullopt;
  };
  // Each starts with: push rbp; mov rbp, rsp. Each ends with: call rax.
  CHECK(size_at_end({0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x83, 0xec, 0x28, 0xff, 0xd0}) ==
        16 + 8 + 0x28);
  CHECK(!size_at_end({0x55, 0x48, 0x89, 0xe5, 0x48, 0x29, 0xc4, 0xff, 0xd0}));  // sub rsp, rax
  CHECK(
      !size_at_end({0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xe4, 0xe0, 0xff, 0xd0}));  // and rsp, -32
  CHECK(
      !size_at_end({0x55, 0x48, 0x89, 0xe5, 0x74, 0x01, 0x53, 0xff, 0xd0}));  // a push on one path
  CHECK(size_at_end({0x55, 0x48, 0x89, 0xe5, 0x74, 0x02, 0xc9, 0xc3, 0xff, 0xd0}) ==
        16);  // early exit
}

#elif defined(__aarch64__)

TEST_CASE("a leaf returns by the link register, if that is known, and only once") {
  const Bytes leaf{0x0e, 0, 0x08, kReturnAddress};
  Registers asleep{kFunction, kStack};
  CHECK(step_by(leaf, asleep) == Step::kFailed);
  Registers sampled{kFunction, kStack};
  sampled.set(kReturnAddress, kFunction + 8);
  CHECK(step_by(leaf, sampled) == Step::kToCaller);
  CHECK(sampled.pc() == kFunction + 8);
  CHECK(sampled.sp() == kStack);
  CHECK(step_by(leaf, sampled) == Step::kFailed);
}

TEST_CASE("a signed return address loses its signature") {
  Registers registers{kFunction, kStack};
  CHECK(step_by({0x2d}, registers, {0x0055'0000'0000'2000}) == Step::kToCaller);
  CHECK(registers.pc() == 0x2000);
}

TEST_CASE("a signal frame is known by its code, and by nothing else") {
  const std::vector<std::uint32_t> code{0xd503201f, 0xd2801168, 0xd4000001, 0xd503201f};
  CHECK(find_signal_return_row(view_of(code, kFunction), kFunction + 3));
  CHECK(find_signal_return_row(view_of(code, kFunction), kFunction + 4));
  CHECK(!find_signal_return_row(view_of(code, kFunction), kFunction));
  CHECK(!find_signal_return_row(view_of(code, kFunction), kFunction + 8));
}

TEST_CASE("calls are told from other branches, and no frame's size is guessed") {
  const auto is_call = [](std::uint32_t word) {
    return ends_with_call(std::as_bytes(std::span{&word, 1}));
  };
  CHECK(is_call(0x97ffffff));   // bl
  CHECK(is_call(0xd63f0020));   // blr x1
  CHECK(is_call(0xd73f0822));   // blraa x1, x2
  CHECK(!is_call(0x17ffffff));  // b
  CHECK(!is_call(0xd61f0020));  // br x1
  CHECK(!is_call(0xd65f03c0));  // ret
  const Bytes also_x86{0x55, 0x48, 0x89, 0xe5, 0x90, 0x90, 0xff, 0xd0};
  CHECK(frame_sizes_at(std::as_bytes(std::span{also_x86}), 7).empty());
}

#endif

TEST_SUITE_END();

}  // namespace profpack::test
