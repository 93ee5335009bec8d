// x86-64 code that no compiler described: assembly with absent or wrong unwind tables, and
// generated code. Each command is one case.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>

#include "cases.h"

// Each takes the number of rounds to spin for, and a function to call, which allocates.
asm(R"(
  .macro function name
    .type \name, @function
    \name:
  .endm
  .macro work
    1: dec %rdi
       jnz 1b
       call *%rsi
  .endm
  .macro end name
    ret
    .size \name, . - \name
  .endm
  .text

  # Never runs. The next function starts where this one ends.
  function _ZN5known9bystanderEv
    .cfi_startproc
    .fill 32, 1, 0x90
  end _ZN5known9bystanderEv
    .cfi_endproc
  after_bystander:

  function _ZN5known9no_tablesElPFvvE
    push %rbp
    movabs $0x7ffdeadbeef0, %rbp
    work
    pop %rbp
  end _ZN5known9no_tablesElPFvvE

  # Its tables promise a frame pointer, which holds junk.
  function _ZN5known10junk_frameElPFvvE
    .cfi_startproc
    push %rbp
    .cfi_def_cfa %rbp, 16
    .cfi_offset %rbp, -16
    movabs $0x7ffdeadbeef0, %rbp
    work
    pop %rbp
    .cfi_def_cfa %rsp, 8
  end _ZN5known10junk_frameElPFvvE
    .cfi_endproc

  # Its tables omit a push, so a pointer to code lies where they have the return address.
  function _ZN5known13untold_pushesElPFvvE
    .cfi_startproc
    lea after_bystander(%rip), %rax
    push %rax
    work
    pop %rax
  end _ZN5known13untold_pushesElPFvvE
    .cfi_endproc

  # Its tables make it its own caller, at the same depth.
  function _ZN5known10own_callerElPFvvE
    .cfi_startproc
    push %rbx
    .cfi_def_cfa_offset 16
    lea 2f(%rip), %rbx
    .cfi_def_cfa_offset 0
    .cfi_register %rip, %rbx
    work
    2: pop %rbx
    .cfi_def_cfa_offset 8
    .cfi_offset %rip, -8
  end _ZN5known10own_callerElPFvvE
    .cfi_endproc
)");

namespace known {

using Assembly = void(long rounds, void (*callee)());
Assembly no_tables, junk_frame, untold_pushes, own_caller;

FRAME void allocate() { free(keep(malloc(1001))); }

FRAME void call_assembly(Assembly* assembly) {
  for (auto budget = CpuBudget::of_ms(ms_for_each_case); budget.lasts();)
    assembly(300'000, allocate);
}

}  // namespace known

namespace {

template <known::Assembly* kAssembly>
void assembly_case() {
  known::call_assembly(kAssembly);
}

enum class Memory : std::uint8_t { kPrivate, kShared, kMemfd };

// A JIT that keeps writable and executable memory apart maps one memfd twice.
template <Memory kMemory, bool kHasMap>
void generated_case() {
  // push %rax; 1: dec %rdi; jnz 1b; call *%rsi; pop %rax; ret
  constexpr std::array<unsigned char, 10> kCode{0x50, 0x48, 0xff, 0xcf, 0x75,
                                                0xfb, 0xff, 0xd6, 0x58, 0xc3};
  const int fd = kMemory == Memory::kMemfd ? memfd_create("jit", MFD_CLOEXEC) : -1;
  EXPECT(fd < 0 || ftruncate(fd, 4096) == 0);
  const int flags =
      (kMemory == Memory::kPrivate ? MAP_PRIVATE : MAP_SHARED) | (fd < 0 ? MAP_ANONYMOUS : 0);
  void* code = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, flags, fd, 0);
  std::memcpy(code, kCode.data(), kCode.size());
  EXPECT(mprotect(code, 4096, PROT_READ | PROT_EXEC) == 0);
  if (kHasMap) {
    std::ofstream{"/tmp/perf-" + std::to_string(getpid()) + ".map", std::ios::app} << code
                                                                                   << " a jitted\n";
  }
  known::call_assembly(reinterpret_cast<known::Assembly*>(code));
}

}  // namespace

int main(int /*argc*/, char** argv) {
  using enum Memory;
  serve_cases(argv[1], {{"no_tables", assembly_case<known::no_tables>},
                        {"junk_frame", assembly_case<known::junk_frame>},
                        {"untold_pushes", assembly_case<known::untold_pushes>},
                        {"own_caller", assembly_case<known::own_caller>},
                        {"private", generated_case<kPrivate, true>},
                        {"shared", generated_case<kShared, true>},
                        {"memfd", generated_case<kMemfd, true>},
                        {"unmapped", generated_case<kPrivate, false>}});
}
