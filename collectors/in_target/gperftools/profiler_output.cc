#include "collectors/in_target/gperftools/profiler_output.h"

#include <sys/time.h>

#include <climits>
#include <cstdarg>
#include <cstdio>
#include <string_view>

#include "collectors/in_target/gperftools/foreign_stack.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/rings.h"

namespace profpack::probe::engine {
namespace {

using Words = std::span<const std::uint64_t>;

constexpr int kOwnDescriptor = INT_MAX;  // above any that the kernel gives out

constinit bool is_open = false;
constinit bool is_discarding = false;
constinit std::uint64_t signal_return = 0;
constinit int removed_signal = 0;
constinit struct sigaction removed_action{};

// After the last record come a copy of /proc/self/maps and a line on stderr.
constinit thread_local bool is_past_records = false;

// gperftools puts the interrupted address first, and skips as many frames as it expects its handler
// to have. The probe's handler adds some.
Words without_handler(Words stack) {
  for (std::size_t at = 1; at + 1 < stack.size(); ++at) {
    if (stack[at] == load(signal_return) && stack[at + 1] == stack[0]) return stack.subspan(at + 1);
  }
  return stack;
}

void pass_on(std::uint64_t count, Words stack) {
  const RegionGuard guard;
  if (!guard || load(is_discarding)) return;
  append_to_ring<region::CpuSample>(guard, [&](region::CpuSample& sample) {
    const Backtrace trace = adopt_stack(without_handler(stack), Leaf::kInstruction, sample.frames);
    sample.cpu_ns = count * load(process.timer_period_ns);
    sample.tid = 0;
    sample.depth = static_cast<std::uint16_t>(trace.frames.size());
    sample.end = trace.end;
    sample.thread_name = {};
  });
}

// Each write holds whole records: count, depth, addresses. The header and the trailer have that
// form too, with a count of 0.
void take_records(Words words) {
  while (words.size() > 2 && words[1] <= words.size() - 2) {
    const Words stack = words.subspan(2, words[1]);
    if (words[0] != 0) pass_on(words[0], stack);
    is_past_records = words[0] == 0 && stack.size() == 1;
    words = words.subspan(2 + stack.size());
  }
}

int on_open(const char* path, int flags, mode_t mode) {
  if (is_past_records) return -1;
  if (std::string_view{path} != kOwnProfile) return call_next<"open">(path, flags, mode);
  store(is_open, true);
  return kOwnDescriptor;
}

ssize_t on_write(int fd, const void* bytes, std::size_t size) {
  if (fd != kOwnDescriptor) return call_next<"write", ssize_t>(fd, bytes, size);
  if (!is_past_records) {
    take_records({static_cast<const std::uint64_t*>(bytes), size / sizeof(std::uint64_t)});
  }
  return static_cast<ssize_t>(size);
}

int on_close(int fd) {
  if (fd != kOwnDescriptor) return call_next<"close">(fd);
  store(is_open, false);
  return 0;
}

int on_setitimer(int which, const itimerval* value, itimerval* before) {
  if (load(is_open)) return 0;
  if (const int signal = std::atomic_ref{removed_signal}.exchange(0)) {
    call_next<"sigaction">(signal, &removed_action, nullptr);
  }
  return call_next<"setitimer">(which, value, before);
}

int print(FILE* stream, const char* format, va_list arguments) {
  if (!is_past_records) return call_next<"vfprintf">(stream, format, arguments);
  is_past_records = false;
  return 0;
}

int on_fprintf(FILE* stream, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = print(stream, format, arguments);
  va_end(arguments);
  return result;
}

int on_checked_fprintf(FILE* stream, int /*level*/, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = print(stream, format, arguments);
  va_end(arguments);
  return result;
}

}  // namespace

bool capture_output(void* library) {
  const auto redirect = [&](const char* name, auto* function) {
    return redirect_imports(name, reinterpret_cast<void*>(function), library);
  };
  return (redirect("open", on_open) || redirect("open64", on_open)) &&
         redirect("write", on_write) && redirect("close", on_close) &&
         redirect("setitimer", on_setitimer) &&
         (redirect("__fprintf_chk", on_checked_fprintf) || redirect("fprintf", on_fprintf));
}

void install_with_timer(int signal, const struct sigaction& action) {
  removed_action = action;
  store(removed_signal, signal);
}

bool own_profile_is_open() { return load(is_open); }

void set_discarding(bool discards) { store(is_discarding, discards); }

// The kernel's signal frame has the return address just below the context.
void note_signal_frame(const void* context) {
  store(signal_return, static_cast<const std::uint64_t*>(context)[-1]);
}

}  // namespace profpack::probe::engine
