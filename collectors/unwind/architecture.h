// What the processor and its ABI decide. profpack profiles programs of its own architecture only.
//
// The rest of what differs is in the probe's machine_state.h, the library's kernel.h, and the
// agent's perf_event.cc and thread_stop.cc.
#pragma once

#include <elf.h>
#include <unistd.h>

#include <cstdint>

namespace profpack::unwind {

#if defined(__x86_64__)

inline constexpr bool kIsAarch64 = false;
inline constexpr const char* kArchitectureName = "x86-64";
inline constexpr unsigned kElfMachine = EM_X86_64;
inline constexpr const char* kLoaderPath = "/lib64/ld-linux-x86-64.so.2";
inline constexpr unsigned kUserAddressBits = 47;

// DWARF's numbers: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, and the return address.
inline constexpr unsigned kFp = 6;
inline constexpr unsigned kSp = 7;
inline constexpr unsigned kPc = 16;
inline constexpr unsigned kReturnAddress = kPc;

// Whether a call leaves the register as it found it: rbx, rbp and r12 to r15.
constexpr bool survives_call(unsigned number) {
  return number == 3 || number == kFp || (number >= 12 && number <= 15);
}

// The ABI keeps these bytes below the stack pointer intact, and a signal frame lies below them.
inline constexpr std::uint64_t kRedZoneBytes = 128;

inline constexpr std::uint64_t kLargestPageBytes = 4096;
inline std::uint64_t page_bytes() { return kLargestPageBytes; }

inline std::uint64_t without_signature(std::uint64_t return_address) { return return_address; }

#elif defined(__aarch64__)

inline constexpr bool kIsAarch64 = true;
inline constexpr const char* kArchitectureName = "aarch64";
inline constexpr unsigned kElfMachine = EM_AARCH64;
inline constexpr const char* kLoaderPath = "/lib/ld-linux-aarch64.so.1";
inline constexpr unsigned kUserAddressBits = 48;

// DWARF's numbers: x0 to x30, sp and pc. A call leaves its return address in x30.
inline constexpr unsigned kFp = 29;
inline constexpr unsigned kSp = 31;
inline constexpr unsigned kPc = 32;
inline constexpr unsigned kReturnAddress = 30;

constexpr bool survives_call(unsigned number) { return number >= 19 && number <= kFp; }

inline constexpr std::uint64_t kRedZoneBytes = 0;

// A kernel is built for pages of 4, 16 or 64 KiB.
inline constexpr std::uint64_t kLargestPageBytes = 65'536;
inline std::uint64_t page_bytes() { return getpagesize(); }

// Pointer authentication signs a return address in its upper bits. The XPACLRI instruction strips
// them, the same way for every process, and is a no-op on processors without the feature.
inline std::uint64_t without_signature(std::uint64_t return_address) {
  register std::uint64_t x30 asm("x30") = return_address;
  asm("hint #7" : "+r"(x30));
  return x30;
}

#endif

inline constexpr unsigned kRegisterCount = kPc + 1;

}  // namespace profpack::unwind
