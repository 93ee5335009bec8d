// The assembly that switches stacks. machine_state.h describes each function.
#include "collectors/in_target/probe/machine_state.h"

#include <sys/syscall.h>

#include <algorithm>

#define PROFPACK_FUNCTION(name, body)                                                  \
  asm(".pushsection .text\n.p2align 4\n.globl " name "\n.hidden " name "\n.type " name \
      ", %function\n" name ":\n" body "\n.size " name ", . - " name "\n.popsection")

#if defined(__x86_64__)

PROFPACK_FUNCTION("profpack_switch_stack", R"(
  .cfi_startproc
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  test %rdx, %rdx
  cmovnz %rdx, %rsp
  mov %rdi, %rax
  mov %rsi, %rdi
  mov %rbp, %rsi
  call *%rax
  leave
  .cfi_def_cfa %rsp, 8
  .cfi_restore %rbp
  ret
  .cfi_endproc)");

// Both calls take the handler's three arguments, which are kept, and the frame.
#define PROFPACK_CALL_WITH_FRAME(function) \
  "push %rdi; .cfi_adjust_cfa_offset 8\n"  \
  "push %rsi; .cfi_adjust_cfa_offset 8\n"  \
  "push %rdx; .cfi_adjust_cfa_offset 8\n"  \
  "lea 24(%rsp), %rcx; call " function     \
  "\n"                                     \
  "pop %rdx; .cfi_adjust_cfa_offset -8\n"  \
  "pop %rsi; .cfi_adjust_cfa_offset -8\n"  \
  "pop %rdi; .cfi_adjust_cfa_offset -8\n"

PROFPACK_FUNCTION("profpack_enter_handler", R"(
  .cfi_startproc
  endbr64
  )" PROFPACK_CALL_WITH_FRAME("profpack_move_signal_frame") R"(
  add %rax, %rsi
  add %rax, %rdx
  add %rax, %rsp
  )" PROFPACK_CALL_WITH_FRAME("profpack_begin_handler") R"(
  mov %rax, %r11
  xor %eax, %eax
  jmp *%r11
  .cfi_endproc)");

// rcx and r11 need not be kept across a system call. The offsets are those of ucontext_t's gregs.
PROFPACK_FUNCTION("profpack_resume_at_system_call", R"(
  mov %rdi, %r11
  mov %rsi, %rcx
  mov 224(%r11), %rsi
  mov 472(%rsi), %eax
  mov 476(%rsi), %edx
  xrstor64 (%rsi)
  mov 40(%r11), %r8
  mov 48(%r11), %r9
  mov 72(%r11), %r12
  mov 80(%r11), %r13
  mov 88(%r11), %r14
  mov 96(%r11), %r15
  mov 120(%r11), %rbp
  mov 128(%r11), %rbx
  mov %rcx, %rsp
  mov $14, %eax
  mov $2, %edi
  mov %rsp, %rsi
  xor %edx, %edx
  mov $8, %r10d
  syscall
.globl profpack_signals_unblocked
.hidden profpack_signals_unblocked
profpack_signals_unblocked:
  pop %rax
  pop %rax
  pop %rdi
  pop %rsi
  pop %rdx
  pop %r10
  pop %rcx
  popf
  lea 128(%rsp), %rsp
  jmp *%rcx)");

namespace profpack::probe {

extern "C" [[noreturn]] void profpack_resume_at_system_call(const ucontext_t* context,
                                                            greg_t* rest);
extern "C" const char profpack_signals_unblocked;

void resume_if_restarting(const ucontext_t& context) {
  constexpr std::uint16_t kSystemCall = 0x050f;
  constexpr std::uint32_t kHasExtendedState = 0x46505853;
  const greg_t* registers = context.uc_mcontext.gregs;
  const greg_t pc = registers[REG_RIP];
  std::uint16_t instruction = 0;
  if (registers[REG_RAX] == SYS_restart_syscall) {
    __builtin_memcpy(&instruction, reinterpret_cast<const void*>(pc), 1);
    if (instruction == (kSystemCall & 0xff)) {
      __builtin_memcpy(&instruction, reinterpret_cast<const void*>(pc), 2);
    }
  }
  // The second case is another pending tick, which arrives as this function unblocks signals.
  if (instruction != kSystemCall && pc != reinterpret_cast<greg_t>(&profpack_signals_unblocked))
    return;

  // Only the kernel can return past a signal's entry on a shadow stack.
  std::uint64_t shadow_stack = 0;
  asm volatile("rdsspq %0" : "+r"(shadow_stack));
  if (shadow_stack != 0 || context.uc_mcontext.fpregs->__glibc_reserved1[12] != kHasExtendedState)
    return;

  // The last registers go just below the interrupted stack pointer, so this frame must not be
  // there.
  const stack_t& stack = context.uc_stack;
  if (registers[REG_RSP] - address_of(stack.ss_sp) <= stack.ss_size ||
      address_of(&context) - address_of(stack.ss_sp) > stack.ss_size) {
    return;
  }
  const std::array rest{static_cast<greg_t>(context.uc_sigmask.__val[0]),
                        registers[REG_RAX],
                        registers[REG_RDI],
                        registers[REG_RSI],
                        registers[REG_RDX],
                        registers[REG_R10],
                        pc,
                        registers[REG_EFL]};
  auto* place = reinterpret_cast<greg_t*>(registers[REG_RSP] - unwind::kRedZoneBytes - sizeof rest);
  std::ranges::copy(rest, place);
  profpack_resume_at_system_call(&context, place);
}

}  // namespace profpack::probe

// Unwinders recognise a signal frame by these exact bytes, if the byte before has no unwind entry.
asm(".pushsection .text\n.p2align 4\nnop\n.popsection");
PROFPACK_FUNCTION("profpack_signal_return", R"(
  movq $15, %rax
  syscall)");

#elif defined(__aarch64__)

PROFPACK_FUNCTION("profpack_switch_stack", R"(
  .cfi_startproc
  stp x29, x30, [sp, -16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov x29, sp
  .cfi_def_cfa_register x29
  cbz x2, 1f
  mov sp, x2
1:
  mov x16, x0
  mov x0, x1
  mov x1, x29
  blr x16
  mov sp, x29
  .cfi_def_cfa_register sp
  ldp x29, x30, [sp], 16
  .cfi_def_cfa_offset 0
  .cfi_restore x29
  .cfi_restore x30
  ret
  .cfi_endproc)");

#define PROFPACK_CALL_WITH_FRAME(function)                                  \
  "stp x0, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset x30, -24\n" \
  "stp x1, x2, [sp, 16]; add x3, sp, 32; bl " function                      \
  "; mov x16, x0\n"                                                         \
  "ldp x1, x2, [sp, 16]; ldp x0, x30, [sp], 32; .cfi_def_cfa_offset 0; .cfi_restore x30\n"

PROFPACK_FUNCTION("profpack_enter_handler", R"(
  .cfi_startproc
  hint 34  // bti c
  )" PROFPACK_CALL_WITH_FRAME("profpack_move_signal_frame") R"(
  add x1, x1, x16
  add x2, x2, x16
  add x29, x29, x16
  add sp, sp, x16
  )" PROFPACK_CALL_WITH_FRAME("profpack_begin_handler") R"(
  br x16
  .cfi_endproc)");

void profpack::probe::resume_if_restarting(const ucontext_t& /*context*/) {}

#endif
