// Makes a stopped thread run other code, in such a way that it needs no tracer to get back.
//
// Its whole state goes into a signal frame on its own stack, as if a handler were about to run.
// Every later change is one atomic write of its registers, and leads to code that ends in a
// sigreturn from that frame. So profpack may die between any two steps.
#pragma once

#include <sys/user.h>

#include <array>
#include <cstdint>
#include <optional>

#include "collectors/inject/runtime.h"
#include "collectors/linux/process.h"
#include "collectors/region/load_request.h"

namespace profpack {

// For use within ThreadStopper::stop_on_request.
class BorrowedThread {
 public:
  // `memory` is open for writing.
  BorrowedThread(const Process& process, pid_t tid, const UniqueFd& memory, const Runtime& runtime);

  // The call that the stop interrupted, and that the thread will make again.
  [[nodiscard]] const std::optional<BlockedAt>& interrupted_call() const { return call_; }

  // Writes the thread's state to a signal frame. False if it cannot; the thread is then intact.
  bool save(std::span<const Mapping> mappings);

  // A kernel may let a tracer write to code only through the file of the thread that it traces.
  [[nodiscard]] UniqueFd open_memory() const;

  // Tells the loader which signals must end the interrupted call with EINTR.
  void describe_wait(loader::LoadRequest& request) const;

  // Has the thread make a call. Returns -errno on failure, and nothing if it did not stop again.
  std::optional<long> system_call(long number, const std::array<std::uint64_t, 6>& arguments);

  // Points the thread at the loader, which it runs once it is detached.
  bool enter_loader(std::uint64_t mapping, std::uint64_t bytes);

 private:
  [[nodiscard]] bool is_in_plain_stop() const;
  [[nodiscard]] bool may_be_in_restartable_sequence() const;
  [[nodiscard]] ucontext_t context(std::uint64_t vector_state) const;
  [[nodiscard]] user_regs_struct registers_for(std::uint64_t code) const;
  bool run_to_next_syscall_stop(user_regs_struct& registers) const;

  const Process& process_;
  pid_t tid_;
  const UniqueFd& memory_;
  const Runtime& runtime_;
  user_regs_struct registers_{};
  std::optional<BlockedAt> call_;
  std::uint64_t mask_ = 0;
  std::uint64_t waking_signals_ = 0;
  std::uint64_t frame_ = 0;
};

}  // namespace profpack
