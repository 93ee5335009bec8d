// The thread dump, lock owners and the region's reader, on a process that is only literal bytes.
#include <doctest/doctest.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "collectors/link/probe_snapshot.h"
#include "collectors/threads/stalls.h"
#include "collectors/threads/view_reader.h"

namespace profpack::test {
namespace {

using Bytes = std::vector<std::byte>;
using Words = std::array<std::uint32_t, 14>;
using Addresses = std::vector<std::uint64_t>;
using Holder = LockHolder::Kind;

constexpr pid_t kPid = 100;
constexpr std::uint64_t kProgram = 0x10000;
constexpr std::uint64_t kInner = kProgram + 0x400;      // a function with a frame of 16 bytes
constexpr std::uint64_t kOutermost = kProgram + 0x500;  // a function with no caller
constexpr std::uint64_t kStack = 0x20000;
constexpr std::uint64_t kLockA = 0x30000;
constexpr std::uint64_t kLockB = 0x30040;
constexpr std::uint64_t kRegion = 0x100000;

// An ELF program with those two functions and their unwind tables.
struct Program {
  Elf64_Ehdr header{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64},
                    .e_machine = unwind::kElfMachine,
                    .e_phoff = 64,
                    .e_phnum = 2};
  Elf64_Phdr code{.p_type = PT_LOAD, .p_flags = PF_R | PF_X, .p_filesz = 0x1000};
  Elf64_Phdr tables{.p_type = PT_GNU_EH_FRAME, .p_offset = 176, .p_vaddr = 176, .p_filesz = 28};
  // Encodings, the address of .eh_frame, a count, and each function and its FDE from here.
  std::array<std::uint32_t, 7> index{0x3b030301, 204, 2, 0x400 - 176, 48, 0x500 - 176, 76};
  // CFA = sp + 16, and the return address is at CFA - 8.
  std::array<std::uint8_t, 20> cie{16,
                                   0,
                                   0,
                                   0,
                                   0,
                                   0,
                                   0,
                                   0,
                                   1,
                                   0,
                                   1,
                                   0x78,
                                   unwind::kReturnAddress,
                                   0x0c,
                                   unwind::kSp,
                                   16,
                                   0x80 | unwind::kReturnAddress,
                                   1};
  // Length, distance to the CIE, start, size, and instructions: none, or "no return address".
  std::array<std::uint32_t, 7> inner{24, 24, 0x400, 0, 0x100, 0, 0};
  std::array<std::uint32_t, 7> outermost{
      24, 52, 0x500, 0, 0x100, 0, 0x07 | unwind::kReturnAddress << 8};
};

class LiteralMemory final : public Memory {
 public:
  explicit LiteralMemory(const Bytes& bytes) : bytes_(bytes) {}

  std::size_t read(std::uint64_t address, std::span<std::byte> out) const override {
    if (address >= bytes_.size()) return 0;
    const std::size_t count = std::min(out.size(), bytes_.size() - address);
    std::memcpy(out.data(), &bytes_[address], count);
    return count;
  }

 private:
  const Bytes& bytes_;
};

// It has no files, so its program is rebuilt from its memory.
struct LiteralProcess final : ProcessView {
  LiteralProcess() {
    put(kProgram, Program{});
    const std::uint32_t call = unwind::kIsAarch64 ? 0xd63f0020 : 0xd0ff9090;  // blr x1; call rax
    for (std::uint64_t at = kInner; at < kOutermost + 0x100; at += sizeof call) put(at, call);
    put(kStack, std::array<std::uint64_t, 4>{0, kInner + 0x20, 0, kOutermost + 0x30});
  }

  pid_t pid() const override { return kPid; }
  std::vector<Mapping> mappings() const override {
    return {
        {kProgram, kProgram + 0x1000, 0, 0, 1, true, false, "/no/such/program"},
        {kStack, kStack + 0x1000, 0, 0, 0, false, true, "[stack]"},
        {kRegion, kRegion + region::kChunkBytes, 0, 0, 2, false, true, "/memfd:profpack-region"}};
  }
  std::unique_ptr<const Memory> open_memory(Access) const override {
    return std::make_unique<LiteralMemory>(bytes);
  }
  UniqueFd open_mapped(const Mapping&) const override { return {}; }
  std::vector<pid_t> threads() const override {
    std::vector<pid_t> tids;
    tids.reserve(states.size());
    for (const auto& [tid, state] : states) tids.push_back(tid);
    return tids;
  }
  std::optional<ThreadState> thread(pid_t tid) const override { return states.at(tid); }
  bool has_run_since(pid_t tid, const ThreadState&) const override { return tid == wakes; }
  std::optional<pid_t> inner_id(pid_t tid) const override {
    return states.contains(tid) ? std::optional{tid} : std::nullopt;
  }

  void put(std::uint64_t address, const auto& value) {
    std::memcpy(&bytes[address], &value, sizeof value);
  }
  void sleep_in(pid_t tid, long call, std::array<std::uint64_t, 4> arguments = {}) {
    states[tid] = {"worker", 'S', unwind::Registers{kInner + 0x10, kStack},
                   BlockedAt{call, kStack, kInner + 0x10, arguments}};
  }
  void wait_on(pid_t tid, std::uint64_t word, std::uint64_t expected = 2) {
    sleep_in(tid, SYS_futex, {word, FUTEX_WAIT_PRIVATE, expected});
  }
  // glibc's fields: the state, the recursion count, the owner and the users.
  void hold_mutex(std::uint64_t address, std::uint32_t owner) {
    put(address, Words{2, 0, owner, 1});
  }

  Bytes bytes = Bytes(kRegion + region::kChunkBytes);
  std::map<pid_t, ThreadState> states;
  pid_t wakes = 0;  // this thread runs while its stack is copied
};

struct Scene {
  [[nodiscard]] AddressSpace space() {
    return {catalog, {process, FileRoot::of(nullptr)}, process->mappings()};
  }

  std::vector<DumpedThread> dump() {
    StackWalker walker;
    ViewReader reader{process, space(), walker};
    REQUIRE(reader.refresh());
    return reader.read_threads({kPid, "literal"});
  }

  std::shared_ptr<LiteralProcess> process = std::make_shared<LiteralProcess>();
  ModuleCatalog catalog;
};

Addresses addresses_in(const Stack& stack) {
  Addresses addresses;
  for (const Frame& frame : stack.frames) addresses.push_back(frame.address);
  return addresses;
}

}  // namespace

TEST_SUITE_BEGIN("view");

TEST_CASE_FIXTURE(Scene, "a thread that stands still is unwound, in a system call or outside one") {
  process->sleep_in(100, SYS_nanosleep);
  process->states[101] = {"crashed", 'R', unwind::Registers{kInner + 4, kStack + 16}};
  const auto threads = dump();
  REQUIRE(threads.size() == 2);
  CHECK(threads[0].label.name == "worker");
  CHECK(threads[0].state == "sleeping");
  CHECK(threads[0].wait.kind == "sleep");
  CHECK(addresses_in(threads[0].stack) ==
        Addresses{kInner + 0x10, kInner + 0x1f, kOutermost + 0x2f});
  CHECK(threads[0].stack.root == StackRoot::kFirstFrame);
  CHECK(threads[1].wait == Wait{});
  CHECK(addresses_in(threads[1].stack) == Addresses{kInner + 4, kOutermost + 0x2f});
}

TEST_CASE_FIXTURE(Scene, "a thread that runs, wakes or may not be read gets no stack") {
  process->states[100] = {"runs", 'R'};
  process->sleep_in(process->wakes = 101, SYS_nanosleep);
  process->states[102] = {.state = 'S', .is_forbidden = true};
  const auto threads = dump();
  REQUIRE(threads.size() == 3);
  for (const DumpedThread& thread : threads) {
    CHECK(thread.stack.root == StackRoot::kNoStack);
    CHECK(thread.why_no_stack.has_value() == (thread.label.tid == 102));
  }
}

TEST_CASE_FIXTURE(Scene, "a process that may no longer be read gives no stack") {
  process->sleep_in(100, SYS_nanosleep);
  StackWalker walker;
  ViewReader reader{process, space(), walker, [] { return false; }};
  CHECK(!reader.refresh());
  CHECK(reader.read_threads({}).at(0).stack.frames.empty());
}

TEST_CASE_FIXTURE(Scene, "a held mutex names its owner") {
  process->sleep_in(100, SYS_nanosleep);
  process->hold_mutex(kLockA, 100);
  process->wait_on(101, kLockA);
  const auto threads = dump();
  CHECK(threads.at(1).wait.object == "mutex 0x30000");
  CHECK(threads.at(1).holder == LockHolder{Holder::kThread, 100});
  const auto stalls = stalls_in(threads);
  REQUIRE(stalls.size() == 1);
  CHECK(stalls[0].kind == Stall::Kind::kHeld);
  CHECK(stalls[0].holder.value_or(DumpedThread{}).label.tid == 100);
}

TEST_CASE_FIXTURE(Scene, "a rwlock names its writer, but not its readers") {
  // glibc's fields: readers and flags, writers, two futex words, padding and the writer.
  process->put(kLockA, Words{3, 0, 3, 1, 0, 0, 100});
  process->put(kLockB, Words{8 | 2, 0, 2, 1});
  process->sleep_in(100, SYS_nanosleep);
  process->wait_on(101, kLockA + 8, 3);
  process->wait_on(102, kLockB + 8);
  const auto threads = dump();
  CHECK(threads.at(1).wait.object == "rwlock 0x30000");
  CHECK(threads.at(1).holder == LockHolder{Holder::kThread, 100});
  CHECK(threads.at(2).wait.object == "rwlock 0x30040");
  CHECK(threads.at(2).holder == LockHolder{});
}

TEST_CASE_FIXTURE(Scene, "two threads that hold each other's mutex are a cycle") {
  process->hold_mutex(kLockA, 100);
  process->hold_mutex(kLockB, 101);
  process->wait_on(100, kLockB);
  process->wait_on(101, kLockA);
  process->wait_on(102, kLockA);
  const auto stalls = stalls_in(dump());
  REQUIRE(stalls.size() == 1);
  CHECK(stalls[0].kind == Stall::Kind::kCycle);
  CHECK(stalls[0].threads.size() == 2);
  CHECK(stalls[0].threads_behind == 1);
}

TEST_CASE_FIXTURE(Scene,
                  "a lock that was just freed is no stall, unlike one whose owner has ended") {
  process->wait_on(100, kLockA);
  CHECK(dump().at(0).holder == LockHolder{Holder::kNobody});
  CHECK(stalls_in(dump()).empty());
  process->hold_mutex(kLockA, 999);
  CHECK(dump().at(0).holder == LockHolder{Holder::kNotInProcess, 999});
  CHECK(stalls_in(dump()).at(0).kind == Stall::Kind::kAbandoned);
}

TEST_CASE_FIXTURE(Scene, "the region is found among the mappings, and its sites are read") {
  constexpr region::Offset kModule = 0x20000;
  constexpr region::Offset kSite = 0x21000;
  const std::array frames{region::Frame::at(1, kInner + 0x1f),
                          region::Frame::at(1, kOutermost + 0x2f)};
  const region::SiteKey key{region::SiteKind::kHeap, region::StackEnd::kRooted, 2};
  process->sleep_in(kPid, SYS_nanosleep);
  process->put(kRegion, region::Header{.magic = region::kMagic,
                                       .version = region::kVersion,
                                       .pid = kPid,
                                       .used = 0x22000,
                                       .newest_site = kSite,
                                       .newest_module = kModule});
  process->put(
      kRegion + kModule,
      region::Module{
          .number = 1, .bias = kProgram, .code_start = kProgram, .code_end = kProgram + 0x1000});
  process->put(kRegion + kSite,
               region::Site{.hash = hash_of(key, frames), .key = key, .counters = {3, 70'001}});
  process->put(kRegion + kSite + sizeof(region::Site), frames);

  const auto found = ProbeRegion::find_among(*process, process->mappings());
  REQUIRE(found);
  const ProbeSnapshot snapshot = take_snapshot(found, space());
  CHECK(!snapshot.is_damaged);
  CHECK(snapshot.thread_count == 1);
  REQUIRE(snapshot.sites.size() == 1);
  CHECK(snapshot.sites[0].counters[region::kAllocatedBytes] == 70'001);
  CHECK(addresses_in(snapshot.sites[0].stack) == Addresses{kInner + 0x1f, kOutermost + 0x2f});

  process->put(kRegion + kSite + sizeof(region::Site), frames[1]);
  CHECK(take_snapshot(found, space()).is_damaged);
}

TEST_SUITE_END();

}  // namespace profpack::test
