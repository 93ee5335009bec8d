// Both unwinders take one step, from the same random registers over the same random stack.
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "collectors/code/image.h"
#include "collectors/unwind/step.h"
#include "repeats.h"
#include "testing.h"

namespace profpack::test {
namespace {

using namespace unwind;

constexpr std::uint64_t kStack = std::uint64_t{1} << 40;
constexpr std::size_t kStackWords = 1 << 15;

// Every value points into the stack, so that expressions can follow it.
class Machine {
 public:
  Machine() {
    std::ranges::generate(words_, [&] { return pointer(); });
  }

  void start_at(std::uint64_t pc) {
    std::ranges::generate(values, [&] { return pointer(); });
    values[kSp] = kStack + 4096;
    values[kPc] = pc;
  }

  [[nodiscard]] MemoryView stack() const {
    return {kStack, kStack + 8 * kStackWords, reinterpret_cast<const std::byte*>(words_.data())};
  }

  std::mt19937_64 random;
  std::array<std::uint64_t, kRegisterCount> values{};

 private:
  std::uint64_t pointer() { return kStack + 8192 + 8 * (random() % (kStackWords / 2)); }

  std::vector<std::uint64_t> words_ = std::vector<std::uint64_t>(kStackWords);
};

class Libdw {
 public:
  Libdw(const std::string& path, const Machine& machine) : machine_(machine) {
    Dwfl_Module* module = dwfl_report_elf(session_.get(), "", path.c_str(), -1, 0, true);
    dwfl_report_end(session_.get(), nullptr, nullptr);
    Dwarf_Addr bias = 0;
    tables_ = dwfl_module_eh_cfi(module, &bias);
    REQUIRE((tables_ != nullptr && bias == 0));
    REQUIRE(dwfl_attach_state(session_.get(), nullptr, 1, &kThread, this));
  }

  [[nodiscard]] bool has_row(std::uint64_t pc) const {
    Dwarf_Frame* row = nullptr;
    const bool is_found = dwarf_cfi_addrframe(tables_, pc, &row) == 0;
    std::free(row);
    return is_found;
  }

  std::optional<Registers> caller() {
    caller_.reset();
    is_first_ = true;
    dwfl_getthread_frames(session_.get(), 1, take_frame, this);
    return caller_;
  }

 private:
  static int take_frame(Dwfl_Frame* frame, void* argument) {
    Libdw& self = *static_cast<Libdw*>(argument);
    if (std::exchange(self.is_first_, false)) return DWARF_CB_OK;
    Dwarf_Word value = 0;
    dwfl_frame_pc(frame, &value, nullptr);
    Registers& caller = self.caller_.emplace(value, 0);
    for (unsigned number = 0; number < kPc; ++number) {
      if (dwfl_frame_reg(frame, number, &value) == 0) caller.set(number, value);
    }
    return DWARF_CB_ABORT;
  }

  static pid_t only_thread(Dwfl* /*session*/, void* self, void** thread) {
    return std::exchange(*thread, self) == nullptr ? 1 : 0;
  }

  static bool read(Dwfl* /*session*/, Dwarf_Addr address, Dwarf_Word* word, void* self) {
    const auto value = static_cast<Libdw*>(self)->machine_.stack().read<Dwarf_Word>(address);
    *word = value.value_or(0);
    return value.has_value();
  }

  static bool set_registers(Dwfl_Thread* thread, void* self) {
    const auto& values = static_cast<Libdw*>(self)->machine_.values;
    dwfl_thread_state_register_pc(thread, values[kPc]);
    // On x86-64 the program counter has a number too, which the rows of linkage stubs use.
    return dwfl_thread_state_registers(thread, 0, kIsAarch64 ? kPc : kPc + 1, values.data());
  }

  static constexpr Dwfl_Callbacks kNoOtherFiles{.find_debuginfo = [](auto...) { return -1; }};
  static constexpr Dwfl_Thread_Callbacks kThread{
      .next_thread = only_thread, .memory_read = read, .set_initial_registers = set_registers};

  const Machine& machine_;
  std::unique_ptr<Dwfl, decltype(&dwfl_end)> session_{dwfl_begin(&kNoOtherFiles), &dwfl_end};
  Dwarf_CFI* tables_ = nullptr;
  bool is_first_ = true;
  std::optional<Registers> caller_;
};

// Empty if they agree.
std::string difference(const Image& image, Libdw& libdw, const Machine& machine, int& steps) {
  const Registers callee{machine.values};
  const auto row = image.find_row(callee.pc());
  if (row.has_value() != libdw.has_row(callee.pc())) return "only one has a row";
  if (!row) return {};
  const std::optional<Registers> theirs = libdw.caller();
  Registers ours = callee;
  const Step outcome = step(*row, image.unwind_tables(), machine.stack(), ours);
  if (outcome == Step::kOutermost) return theirs ? "libdw goes on past the first frame" : "";
  // Ours refuses a step that does not climb. libdw guesses by frame pointer when a read fails.
  if (outcome == Step::kFailed) {
    const bool climbs = theirs && theirs->sp() > callee.sp();
    return climbs && theirs->sp() != machine.values[kFp] + 16 ? "only libdw steps" : "";
  }
  if (!theirs) return "only ours steps";
  ++steps;
  for (unsigned number = 0; number < kRegisterCount; ++number) {
    if (number != kPc && number != kSp && !survives_call(number)) continue;
    // libdw forgets some registers that a function leaves alone.
    const bool is_unchanged = row->rules[number].kind == Rule::Kind::kUnchanged;
    const auto expected =
        theirs->get(number) || !is_unchanged ? theirs->get(number) : callee.get(number);
    if (ours.get(number) != expected) return fmt::format("register {} differs", number);
  }
  Registers by_shortcut = callee;
  const auto simple = SimpleRow::from(*row);
  if (simple &&
      (step(*simple, machine.stack(), by_shortcut) != outcome || by_shortcut.pc() != ours.pc() ||
       by_shortcut.sp() != ours.sp() || by_shortcut.get(kFp) != ours.get(kFp))) {
    return "the probe's shortcut differs";
  }
  return {};
}

// The libraries that this very program has loaded, and programs from each kind of link.
std::vector<std::string> real_files() {
  std::vector<std::string> paths{target("busy-gold"), target("busy-static"), target("busy-O0"),
                                 target("heap-rust")};
  for (const Mapping& mapping : Process::open(getpid())->mappings()) {
    if (mapping.is_executable && contains(mapping.path, ".so")) paths.push_back(mapping.path);
  }
  return paths;
}

std::vector<AddressRange> code_of(const UniqueFd& file) {
  Elf64_Ehdr header{};
  read_at(file.get(), 0, bytes_of(header));
  std::vector<Elf64_Phdr> segments(header.e_phnum);
  read_at(file.get(), header.e_phoff, std::as_writable_bytes(std::span{segments}));
  std::vector<AddressRange> code;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    code.push_back({segment.p_vaddr, segment.p_vaddr + segment.p_filesz});
  }
  return code;
}

}  // namespace

TEST_SUITE_BEGIN("properties");

TEST_CASE("the unwinder steps as libdw does, all over real libraries") {
  const int mean_gap = repeats(600, 4);
  Machine machine;
  int steps = 0;
  const std::vector<std::string> paths = real_files();
  for (const std::string& path : paths) {
    const auto image = Image::load(open_at(AT_FDCWD, path, O_RDONLY), FileRoot::of(nullptr));
    REQUIRE(image);
    Libdw libdw{path, machine};
    for (const auto [start, end] : code_of(image->file())) {
      for (std::uint64_t pc = start; pc < end; pc += 1 + machine.random() % (2 * mean_gap - 1)) {
        machine.start_at(pc);
        const std::string what = difference(*image, libdw, machine, steps);
        if (!what.empty()) FAIL_CHECK(fmt::format("{} at {:#x}: {}", path, pc, what));
      }
    }
  }
  CHECK(steps > 5'000'000 / mean_gap);
  if (is_long_form()) MESSAGE(steps, " steps agree, in ", paths.size(), " files");
}

TEST_SUITE_END();

}  // namespace profpack::test
