// Spends its time in code that has no unwind table, in the shapes that such code has.
#include <sys/mman.h>

#include <cstring>

#include "../truthful/cases.h"

// Each takes a number of rounds, and may call its second argument.
asm(R"(
  .text
  .macro function name
  .globl \name
  .type \name, @function
  .p2align 4
\name:
  .endm
  .macro spin
1: dec %rdi
  jnz 1b
  .endm

  function pushes_and_spoils_rbp
  push %rbp; push %rbx; sub $56, %rsp
  mov %rdi, %rbp
  spin
  add $56, %rsp; pop %rbx; pop %rbp
  ret
  .size pushes_and_spoils_rbp, . - pushes_and_spoils_rbp

  function keeps_sp_in_its_frame
  mov %rsp, %rax; push %rbx; sub $200, %rsp; and $-64, %rsp; mov %rax, 128(%rsp)
  xor %eax, %eax
  call helper_with_no_frame
  mov 128(%rsp), %rsi; mov -8(%rsi), %rbx; lea (%rsi), %rsp
  ret
  .size keeps_sp_in_its_frame, . - keeps_sp_in_its_frame

  function helper_with_no_frame
  spin
  ret
  .size helper_with_no_frame, . - helper_with_no_frame

  .globl trampoline, trampoline_end
trampoline:
  sub $8, %rsp; call *%rsi; add $8, %rsp
  ret
trampoline_end:
)");

using Callback = void (*)(long);
extern "C" void pushes_and_spoils_rbp(long rounds);
extern "C" void keeps_sp_in_its_frame(long rounds);
extern "C" const char trampoline[], trampoline_end[];  // NOLINT(*-avoid-c-arrays)

constexpr long kRounds = 100'000;

namespace known {

FRAME void pushes() {
  for (auto budget = CpuBudget::of_ms(ms_for_each_case); budget.lasts();)
    pushes_and_spoils_rbp(kRounds);
}

FRAME void realigns() {
  for (auto budget = CpuBudget::of_ms(ms_for_each_case); budget.lasts();)
    keeps_sp_in_its_frame(kRounds);
}

FRAME void called_back(long rounds) { spin(rounds); }

FRAME void generated() {
  void* code = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(code, keep(&trampoline[0]), keep(&trampoline_end[0]) - keep(&trampoline[0]));
  EXPECT(mprotect(code, 4096, PROT_READ | PROT_EXEC) == 0);
  for (auto budget = CpuBudget::of_ms(ms_for_each_case); budget.lasts();)
    reinterpret_cast<void (*)(long, Callback)>(code)(kRounds, called_back);
}

}  // namespace known

int main(int /*count*/, char** arguments) {
  serve_cases(
      arguments[1],
      {{"pushes", known::pushes}, {"realigns", known::realigns}, {"generated", known::generated}});
}
