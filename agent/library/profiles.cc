// The calls that return their result in memory.
#include <algorithm>
#include <new>
#include <utility>

#include "agent/library/client.h"
#include "agent/library/descriptor.h"
#include "agent/library/kernel.h"
#include "agent/library/sidecar_protocol.h"
#include "agent/library/sized_struct.h"
#include "agent/library/text.h"

using namespace profpack;
using namespace profpack::library;

namespace {

Status over_window(const char* name, const profpack_cancel* cancel, std::int64_t duration_ns,
                   profpack_buffer& result) {
  const std::int64_t window = duration_ns > 0 ? duration_ns : kSecond;
  return ask({{protocol::kWindow, name, Decimal{window}.text()}, window, cancel}, result);
}

}  // namespace

const char* profpack_version() { return PROFPACK_VERSION; }

void profpack_buffer_free(profpack_buffer* buffer) {
  if (buffer != nullptr) std::free(std::exchange(*buffer, {}).data);
}

profpack_cancel* profpack_cancel_new() {
  void* memory = std::malloc(sizeof(profpack_cancel));
  return memory != nullptr ? new (memory) profpack_cancel{} : nullptr;
}

void profpack_cancel_request(profpack_cancel* cancel) {
  if (cancel != nullptr) cancel->is_requested = true;
}

void profpack_cancel_free(profpack_cancel* cancel) { std::free(cancel); }

// From the kernel, so that flags which were taken out of `argv` are still there.
profpack_status profpack_cmdline(profpack_buffer* result) {
  constexpr std::size_t kPiece = 4096;
  if (result == nullptr) return null_argument(__func__);
  *result = {};
  const Uncancelable uncancelable;
  const Descriptor file{open("/proc/thread-self/cmdline", O_RDONLY | O_CLOEXEC)};
  Buffer text;
  for (ssize_t count = 1; count != 0; text.size += count) {
    void* larger = std::realloc(text.data, text.size + kPiece);
    if (larger == nullptr) return out_of_memory();
    text.data = static_cast<char*>(larger);
    count = file.get() >= 0 ? read(file.get(), text.data + text.size, kPiece) : -1;
    if (count < 0) return fail(PROFPACK_FAILED, "cannot read /proc/thread-self/cmdline: %m");
  }
  if (text.size > 0 && text.data[text.size - 1] == '\0') --text.size;
  text.data[text.size] = '\0';
  *result = {std::exchange(text.data, nullptr), text.size};
  return PROFPACK_OK;
}

profpack_status profpack_lookup(const char* name, int debug, profpack_buffer* result) {
  if (result != nullptr) *result = {};
  if (name == nullptr || result == nullptr) return null_argument(__func__);
  return ask({{protocol::kLookup, name, Decimal{debug}.text()}}, *result);
}

profpack_status profpack_cpu_profile(const profpack_cancel* cancel, std::int64_t duration_ns,
                                     profpack_buffer* result) {
  if (result == nullptr) return null_argument(__func__);
  return over_window("cpu", cancel, duration_ns, *result);
}

profpack_status profpack_trace(const profpack_cancel* cancel, std::int64_t duration_ns,
                               profpack_buffer* result) {
  if (result == nullptr) return null_argument(__func__);
  return over_window("trace", cancel, duration_ns, *result);
}

profpack_status profpack_collect_all(const profpack_cancel* cancel,
                                     const profpack_bundle_options* options,
                                     profpack_buffer* result) {
  constexpr std::uint64_t kFlags =
      PROFPACK_BUNDLE_WITH_CHILDREN | PROFPACK_BUNDLE_WITH_ARGS | PROFPACK_BUNDLE_ANONYMIZE;
  if (result == nullptr) return null_argument(__func__);
  *result = {};
  profpack_bundle_options wanted = PROFPACK_BUNDLE_OPTIONS_INIT;
  if (const Status status = read_sized(options, kFlags, wanted)) return status;
  const std::int64_t cpu = std::max<std::int64_t>(wanted.cpu_ns, 0);
  const std::int64_t trace = std::max<std::int64_t>(wanted.trace_ns, 0);
  return ask({{protocol::kBundle, Decimal{cpu}.text(), Decimal{trace}.text(),
               Decimal{static_cast<std::int64_t>(wanted.flags)}.text()},
              saturated_sum(cpu, trace),
              cancel},
             *result);
}
