// What a profiler has started, and its files. The state is all here, in the host, so that a killed
// sidecar costs only the CPU samples that it held. Not thread-safe.
#pragma once

#include <array>
#include <cstdint>

#include "agent/library/status.h"
#include "agent/library/text.h"

namespace profpack::library {

class Profiler {
 public:
  Profiler() = default;
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler() = default;

  Status configure(const profpack_options* options);

  // As c_api.h describes them.
  Status start();
  Status write(int debug);
  Status http_address(profpack_buffer& result);
  Status record(const char* name, const char* file, std::uint64_t rate);
  Status stop();

  // When `write_if_due` next has work; kNever if it has none.
  [[nodiscard]] std::int64_t next_write() const;
  void write_if_due();

  // Saves a failure of the background thread, for `stop` to report.
  void defer(Status status) { deferred_.note(status); }

  // In a forked child: forgets the running profiles and their files, which are the parent's.
  void disown();

 private:
  // One profile and where it goes.
  struct Output {
    const char* name;
    Text path;
    std::int64_t id = 0;  // the sidecar's name for it, once it has been started
  };
  struct Recorded {
    Text name;
    Output output;
    Recorded* older;
  };
  enum Named : std::uint8_t { kCpu, kHeap, kThreadCreate, kBlock, kMutex, kNamedCount };

  [[nodiscard]] Text numbered_path(const Output& output) const;
  [[nodiscard]] int unattended_debug() const;
  Status apply_rates();
  Status listen(std::int64_t id, profpack_buffer& address) const;
  Status write_numbered(int debug, bool is_last);

  std::array<Output, kNamedCount> named_{
      {{"cpu"}, {"heap"}, {"threadcreate"}, {"block"}, {"mutex"}}};  // with prefixes as paths
  Text address_;
  Text token_;
  std::uint64_t block_rate_ns_ = 0;
  std::uint64_t mutex_rate_ = 0;
  std::int64_t interval_ns_ = 0;
  std::uint64_t flags_ = 0;

  Recorded* newest_recorded_ = nullptr;
  std::int64_t server_id_ = 0;
  std::int64_t next_write_ = 0;
  int next_number_ = 0;
  bool is_started_ = false;
  bool is_stopped_ = false;
  bool numbers_by_pid_ = false;
  FirstFailure deferred_;
};

}  // namespace profpack::library
