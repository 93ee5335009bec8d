// What C++ cannot say: the changes of stack. machine_state.h describes each of these.
#include "machine_state.h"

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

PROFPACK_FUNCTION("profpack_enter_handler", R"(
  .cfi_startproc
  endbr64
  push %rdi
  .cfi_adjust_cfa_offset 8
  push %rsi
  .cfi_adjust_cfa_offset 8
  push %rdx
  .cfi_adjust_cfa_offset 8
  lea 24(%rsp), %rsi
  call profpack_place_signal_frame
  mov %rax, %r11
  mov %rdx, %rcx
  pop %rdx
  .cfi_adjust_cfa_offset -8
  pop %rsi
  .cfi_adjust_cfa_offset -8
  pop %rdi
  .cfi_adjust_cfa_offset -8
  add %rcx, %rsi
  add %rcx, %rdx
  add %rcx, %rsp
  xor %eax, %eax
  jmp *%r11
  .cfi_endproc)");

// Unwinders know a signal frame by these very bytes, where there is no table for the byte before.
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

PROFPACK_FUNCTION("profpack_enter_handler", R"(
  .cfi_startproc
  hint 34  // bti c
  stp x0, x30, [sp, -32]!
  .cfi_def_cfa_offset 32
  .cfi_offset x30, -24
  stp x1, x2, [sp, 16]
  add x1, sp, 32
  bl profpack_place_signal_frame
  mov x16, x0
  mov x9, x1
  ldp x1, x2, [sp, 16]
  ldp x0, x30, [sp], 32
  .cfi_def_cfa_offset 0
  .cfi_restore x30
  add x1, x1, x9
  add x2, x2, x9
  add x29, x29, x9
  add sp, sp, x9
  br x16
  .cfi_endproc)");

#endif
