// Real aarch64 frames, signed and not, as the probe and the agent unwind them.
#include <fcntl.h>
#include <ucontext.h>

#include <algorithm>

#include "collectors/stacks/stack_walker.h"
#include "testing.h"

namespace profpack::test {
namespace {

std::string each_build() {
  return each_of({"frames-signed", "frames-b-key", "frames-O0", "frames-unsigned"});
}

struct Walked {
  std::vector<std::uint64_t> return_addresses;
  StackRoot root;
};

// As for a sleeping thread, of which the kernel tells only these two registers.
[[gnu::noinline]] Walked walk_own_stack() {
  ucontext_t context{};
  getcontext(&context);
  unwind::Registers registers{0, 0};
#if defined(__aarch64__)
  registers.reset(context.uc_mcontext.pc, context.uc_mcontext.sp);
#endif
  // Only this very path gives the emulated program's mappings instead of the emulator's.
  const auto mappings = parse_maps(read_file_at(AT_FDCWD, "/proc/self/maps").value_or(""));
  ModuleCatalog catalog;
  const AddressSpace space{catalog, FileOrigin::of(Process::open(getpid())), mappings};
  const auto stack = unwind::MemoryView::in_place(registers.sp(), ~std::uint64_t{0});
  const Stack walked = StackWalker{}.walk(space, registers, stack);
  Walked result{.root = walked.root};
  result.return_addresses.reserve(walked.frames.size());
  for (const Frame& frame : walked.frames) result.return_addresses.push_back(frame.address + 1);
  return result;
}

[[gnu::noinline]] Walked walk_under_alloca(std::size_t bytes) {
  *static_cast<volatile char*>(alloca(bytes)) = 0;
  return walk_own_stack();
}

}  // namespace

TEST_SUITE_BEGIN("aarch64");

TEST_CASE("the probe gets through every shape of frame, and through a signal's") {
  const std::string build = each_build();
  const Target program{with_probe({target(build)}, {"--heap-rate", "1"})};
  CHECK(program.fact("signed") == (build == "frames-unsigned" ? 0 : 1));
  const OpenedProfile heap = capture(program).profile("heap").under("allocate");

  const auto bytes_under = [&](std::vector<std::string> chain) {
    chain.insert(chain.begin(), "allocate");
    double bytes = 0;
    for (const OpenedSample& sample : heap.samples) {
      if (sample.has_chain(chain)) bytes += static_cast<double>(sample.values.back());
    }
    return bytes;
  };
  CHECK(bytes_under({"plain_frame", "signs_return_addresses", "signs_at_any"}) == 16 * 1001);
  CHECK(bytes_under({"large_frame", "all_frames", "main"}) == 2 * 2002);
  CHECK(bytes_under({"growing_frame", "all_frames", "main"}) == 2 * 3003);
  CHECK(bytes_under({"on_signal", "on_trap"}) == 2 * 4004);
  for (const OpenedSample& sample : heap.samples) {
    CHECK(sample.functions.back() == "_start");
    CHECK(sample.has("on_trap") ==
          sample.has_chain({"faulting_leaf", "trap_in_leaf", "all_frames"}));
  }
}

TEST_CASE("a timer's sample of a function without a frame has its caller") {
  const Target program{with_probe({target(each_build()), "spin"})};
  const OpenedProfile cpu =
      capture(program, {"--only", "cpu", "--cpu", "1s", "--cpu-source", "timer"}).profile("cpu");
  const OpenedProfile leaf = cpu.under("spinning_leaf");
  CHECK(leaf.total() > 0);
  CHECK(leaf.under("[truncated]").total() == 0);
  for (const OpenedSample& sample : leaf.samples) {
    CHECK(sample.has_chain({"spinning_leaf", "spin_forever"}));
  }
}

TEST_CASE("the agent walks a signed stack from the stack pointer and program counter alone") {
  // Its own frame record gives the frame pointer that the alloca makes necessary.
  for (const Walked& walked : {walk_own_stack(), walk_under_alloca(100)}) {
    CHECK(walked.root == StackRoot::kFirstFrame);
    const auto own_return = reinterpret_cast<std::uint64_t>(__builtin_return_address(0));
    CHECK(std::ranges::count(walked.return_addresses, own_return) == 1);
  }
}

TEST_CASE("ptrace is unavailable, with the reason") {
  const Target program{{target("frames-signed"), "spin"}};
  const OpenedBundle bundle = capture(program, {"--cpu", "1s", "--cpu-source", "ptrace"});
  CHECK(bundle["cpu"].status == "unavailable");
  CHECK_CONTAINS(bundle["cpu"].reason, "aarch64");
  CHECK(bundle.stops == 0);
}

TEST_SUITE_END();

}  // namespace profpack::test
