// Walks the calling thread's own stack. Signal-safe: no allocation, no lock, bounded stack.
//
// It reads only memory known to be mapped: the thread's stack or alternate signal stack above the
// stack pointer or, on a fiber, the rest of the current page. Beyond that it truncates.
#pragma once

#include <ucontext.h>

#include <array>
#include <span>

#include "collectors/in_target/probe/probe_state.h"
#include "collectors/unwind/registers.h"

namespace profpack::probe {

using FrameBuffer = std::array<region::Frame, region::kMaxDepth>;

struct Backtrace {
  std::span<const region::Frame> frames;  // leaf first, each inside its instruction
  region::StackEnd end;
};

// Call once, from any thread.
void learn_main_stack();

// musl has no unwind tables, so a stack is whole once it reaches the place where musl called main
// or a thread's routine.
void note_first_call(const void* return_address);

// The calling thread's stack; empty if unknown. `sp` is its stack pointer, which may be on a fiber.
unwind::AddressRange own_stack(std::uint64_t sp);

// Walks from the caller of the hook. Call it on a side stack.
Backtrace trace_caller(const RegionGuard& guard, FrameBuffer& buffer);

// Walks from the instruction that a signal interrupted.
Backtrace trace_interrupted(const RegionGuard& guard, const ucontext_t& context,
                            FrameBuffer& buffer);

// Where that walk starts.
unwind::Registers interrupted_registers(const ucontext_t& context);

// The same for a process that has crashed, whose stack pointers may point anywhere.
Backtrace trace_crashed(const RegionGuard& guard, unwind::Registers registers, FrameBuffer& buffer);

}  // namespace profpack::probe
