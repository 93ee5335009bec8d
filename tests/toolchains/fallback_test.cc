// Random functions with no tables are run one instruction at a time, on a stack full of stale
// return addresses. At each instruction, the walker must give the true callers or stop.
#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>
#include <random>

#include "collectors/stacks/stack_walker.h"
#include "repeats.h"
#include "testing.h"

namespace profpack::test {
namespace {

constexpr std::size_t kCodeBytes = 1 << 16;
constexpr std::size_t kStackWords = 2048;

// Each function calls the one that was written before it. All branch on the bits of rdi.
class Program {
 public:
  Program(std::uint8_t* place, unsigned seed) : start_(place), end_(place), random_(seed) {
    for (int count = 0; count < 4; ++count) add_function();
  }

  [[nodiscard]] std::uint64_t entry() const { return reinterpret_cast<std::uint64_t>(last_); }
  std::vector<std::uint64_t> return_addresses;

 private:
  bool chance(int one_in) { return random_() % one_in == 0; }
  std::uint8_t words() { return static_cast<std::uint8_t>(8 * (1 + random_() % 14)); }
  void emit(std::initializer_list<std::uint8_t> bytes) {
    end_ = std::copy(bytes.begin(), bytes.end(), end_);
  }

  void call(const std::uint8_t* function) {
    if (chance(3)) {
      emit({0x48, 0xb8});  // mov rax, function; call rax
      end_ = std::copy_n(reinterpret_cast<const std::uint8_t*>(&function), 8, end_);
      emit({0xff, 0xd0});
    } else {
      const auto distance = static_cast<std::int32_t>(function - (end_ + 5));
      emit({0xe8});
      end_ = std::copy_n(reinterpret_cast<const std::uint8_t*>(&distance), 4, end_);
    }
    return_addresses.push_back(reinterpret_cast<std::uint64_t>(end_));
  }

  void add_body(bool may_spoil_rbp) {
    if (chance(2)) emit({0xb9, 3, 0, 0, 0, 0xff, 0xc9, 0x75, 0xfc});           // a loop on ecx
    if (chance(2)) emit({0x40, 0xf6, 0xc7, words(), 0x74, 0x02, 0x50, 0x58});  // maybe push and pop
    if (may_spoil_rbp && chance(2)) emit({0x48, 0x8d, 0x6c, 0x24, words()});   // lea rbp, [rsp+n]
    if (chance(4)) emit({0x48, 0x8d, 0x05, 2, 0, 0, 0, 0xff, 0xe0});           // jump through rax
    if (last_ != nullptr) call(last_);
    if (chance(2)) emit({0x31, 0xc0});
  }

  void add_function() {
    while ((end_ - start_) % 16 != 0) emit({static_cast<std::uint8_t>(chance(2) ? 0x90 : 0xcc)});
    std::uint8_t* const function = end_;
    const std::uint8_t size = words();
    switch (random_() % 4) {
      case 0:  // a frame pointer, and perhaps an alignment
        emit({0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, size});
        if (chance(2)) emit({0x48, 0x83, 0xe4, 0xc0});
        add_body(false);
        emit({0xc9});
        break;
      case 1:  // rbp as a register like any other
        emit({0x55, 0x53, 0x48, 0x83, 0xec, size});
        add_body(true);
        emit({0x48, 0x83, 0xc4, size, 0x5b, 0x5d});
        break;
      case 2:  // the stack pointer kept in the aligned frame
        emit({0x48, 0x89, 0xe0, 0x48, 0x83, 0xec, size, 0x48, 0x83, 0xe4, 0xe0, 0x48, 0x89, 0x04,
              0x24});
        add_body(false);
        emit({0x48, 0x8b, 0x24, 0x24});
        break;
      default:  // rbp left as the caller's
        emit({0x48, 0x83, 0xec, size});
        add_body(false);
        emit({0x48, 0x83, 0xc4, size});
    }
    emit({0xc3});
    last_ = function;
  }

  std::uint8_t* start_;
  std::uint8_t* end_;
  std::uint8_t* last_ = nullptr;
  std::mt19937 random_;
};

struct Moment {
  unwind::Registers registers{0, 0};
  std::array<std::uint64_t, kStackWords> stack;
  std::vector<std::uint64_t> callers;  // the innermost last
};

// The trap flag raises a signal after each instruction.
struct Tracer {
  alignas(64) std::array<std::uint64_t, kStackWords> stack;
  std::vector<Moment> moments;
  std::vector<std::uint64_t> callers;
  unwind::AddressRange code;
  std::uint64_t last_pc = 0;
} tracer;

void on_step(int /*signal*/, siginfo_t* /*info*/, void* context) {
  const auto& values = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  std::array<std::uint64_t, unwind::kRegisterCount> in_order{};
  std::ranges::transform(
      std::array{REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
                 REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP},
      in_order.begin(), [&](int name) { return values[name]; });
  const unwind::Registers registers{in_order};
  const std::uint64_t previous = std::exchange(tracer.last_pc, registers.pc());
  if (!tracer.code.contains(registers.pc())) return;
  const std::uint64_t on_top = *reinterpret_cast<const std::uint64_t*>(registers.sp());
  const auto opcode =
      tracer.code.contains(previous) ? *reinterpret_cast<const std::uint16_t*>(previous) : 0xe8;
  if ((opcode & 0xff) == 0xe8 || opcode == 0xd0ff) tracer.callers.push_back(on_top);
  if ((opcode & 0xff) == 0xc3) tracer.callers.pop_back();
  tracer.moments.push_back({registers, tracer.stack, tracer.callers});
}

void trace(const Program& program, std::uint64_t input) {
  static std::array<char, 1 << 17> handlers_stack;
  const stack_t alternate{handlers_stack.data(), 0, handlers_stack.size()};
  stack_t old_stack{};
  struct sigaction action{};
  struct sigaction old_action{};
  action.sa_sigaction = on_step;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaltstack(&alternate, &old_stack);
  sigaction(SIGTRAP, &action, &old_action);
  asm volatile(R"(mov %%rsp, %%r12; mov %1, %%rsp
                  pushfq; orq $0x100, (%%rsp); popfq
                  call *%2
                  pushfq; andq $~0x100, (%%rsp); popfq
                  mov %%r12, %%rsp)"
               : "+D"(input)
               : "S"(tracer.stack.data() + kStackWords - 16), "d"(program.entry())
               : "rax", "rcx", "r12", "memory", "cc");
  sigaction(SIGTRAP, &old_action, nullptr);
  sigaltstack(&old_stack, nullptr);
}

}  // namespace

TEST_SUITE_BEGIN("toolchains");

TEST_CASE("a step with no table gives the true caller, or stops") {
  std::size_t steps = 0;
  std::size_t taken = 0;
  // NOLINTNEXTLINE(*MmapWriteExec): the test writes code, and runs it
  auto* code = static_cast<std::uint8_t*>(mmap(
      nullptr, kCodeBytes, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const auto self = Process::open(getpid());
  ModuleCatalog catalog;
  const AddressSpace space{catalog, FileOrigin::of(self), self->mappings()};
  for (int seed = 0; seed < repeats(300, 20'000); ++seed) {
    const Program program{code, static_cast<unsigned>(seed)};
    std::mt19937 random{static_cast<unsigned>(seed)};
    const auto base = reinterpret_cast<std::uint64_t>(tracer.stack.data());
    for (std::uint64_t& word : tracer.stack) {
      const std::array choices{program.return_addresses[random() % program.return_addresses.size()],
                               base + 8 * (random() % kStackWords), std::uint64_t{random()}};
      word = choices.at(random() % choices.size());
    }
    tracer.code = {reinterpret_cast<std::uint64_t>(code),
                   reinterpret_cast<std::uint64_t>(code) + kCodeBytes};
    tracer.moments.clear();
    tracer.callers.clear();
    trace(program, random());
    StackWalker walker;
    for (const Moment& moment : tracer.moments) {
      const auto copy =
          std::as_bytes(std::span{moment.stack}).subspan(moment.registers.sp() - base);
      const Stack stack =
          walker.walk(space, moment.registers, unwind::MemoryView::of(copy, moment.registers.sp()));
      const std::size_t depth = std::min(stack.frames.size() - 1, moment.callers.size());
      for (std::size_t at = 0; at < depth; ++at) {
        REQUIRE_MESSAGE(stack.frames[at + 1].address + 1 == moment.callers.rbegin()[at], "seed ",
                        seed, ", offset ", moment.registers.pc() - tracer.code.start, ", frame ",
                        at);
      }
      steps += moment.callers.size();
      taken += depth;
    }
  }
  munmap(code, kCodeBytes);
  CHECK(taken > steps * 3 / 4);
}

TEST_SUITE_END();

}  // namespace profpack::test
