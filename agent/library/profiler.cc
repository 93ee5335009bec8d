#include "agent/library/profiler.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>

#include "agent/library/client.h"
#include "agent/library/kernel.h"
#include "agent/library/output.h"
#include "agent/library/sidecar_protocol.h"
#include "agent/library/sized_struct.h"
#include "collectors/region/region_layout.h"

namespace profpack::library {
namespace {

std::int64_t new_id() {
  static constinit std::atomic<std::int64_t> latest{};
  return ++latest;
}

// So that a later chdir, as a daemon makes, does not move the files.
Text absolute(const char* path) {
  // NOLINTNEXTLINE(*.StdCLibraryFunctions): given no buffer, glibc allocates one
  const Text folder{*path != '/' ? getcwd(nullptr, 0) : nullptr};
  return folder ? formatted("%s/%s", folder.get(), path) : formatted("%s", path);
}

Status open(std::int64_t id, const char* name) {
  return ask({{protocol::kOpen, Decimal{id}.text(), name}});
}

// A dead sidecar's recordings and listeners need no closing.
void close(std::int64_t& id) {
  if (id == 0) return;
  ask({.words = {protocol::kClose, Decimal{std::exchange(id, 0)}.text()}, .starts_sidecar = false});
}

// While the file cannot be made, a recording keeps its samples for the next.
Status save(std::int64_t id, const char* name, const char* path, int debug) {
  if (path == nullptr) return out_of_memory();
  if (const Status status = check_is_writable(path)) return status;
  Buffer profile;
  if (const Status status =
          ask({{protocol::kTake, Decimal{id}.text(), name, Decimal{debug}.text()}}, profile)) {
    return status;
  }
  return write_file(path, {profile.data, profile.size});
}

// A `rate` of 0 keeps the current rate, if sampling is on.
Status turn_on(profpack_rate which, std::uint64_t rate, std::uint64_t if_off) {
  if (rate != 0) return profpack_set_rate(which, rate);
  if (const Status status = profpack_get_rate(which, &rate)) return status;
  return rate == 0 ? profpack_set_rate(which, if_off) : PROFPACK_OK;
}

Status turn_heap_on() { return turn_on(PROFPACK_HEAP_BYTES, 0, region::Rates{}.heap_bytes); }

}  // namespace

Status Profiler::configure(const profpack_options* options) {
  profpack_options given = PROFPACK_OPTIONS_INIT;
  if (const Status status =
          read_sized(options, PROFPACK_BINARY | PROFPACK_NO_TOKEN | PROFPACK_WITH_ARGS, given)) {
    return status;
  }
  const std::array<const char*, kNamedCount> prefixes{given.cpu_profile, given.heap_profile,
                                                      given.thread_create_profile,
                                                      given.block_profile, given.mutex_profile};
  for (std::size_t index = 0; index < kNamedCount; ++index) {
    if (!is_set(prefixes[index])) continue;
    Output& output = named_[index];
    output.path = absolute(prefixes[index]);
    if (!output.path) return out_of_memory();
    for (const Output& other : named_) {
      if (&other != &output && other.path &&
          std::strcmp(other.path.get(), output.path.get()) == 0) {
        return fail(PROFPACK_BAD_INPUT, "%s and %s have the same prefix, %s; give each its own",
                    other.name, output.name, prefixes[index]);
      }
    }
  }
  if (is_set(given.pprof)) {
    address_ = formatted("%s", given.pprof);
    token_ = formatted("%s", is_set(given.token) ? given.token : "");
    if (!address_ || !token_) return out_of_memory();
  }
  block_rate_ns_ = given.block_profile_rate_ns;
  mutex_rate_ = given.mutex_profile_rate;
  interval_ns_ = given.profile_interval_ns;
  flags_ = given.flags;
  return PROFPACK_OK;
}

Text Profiler::numbered_path(const Output& output) const {
  return numbers_by_pid_ ? formatted("%s-%d-%05d.pprof", output.path.get(), getpid(), next_number_)
                         : formatted("%s-%05d.pprof", output.path.get(), next_number_);
}

int Profiler::unattended_debug() const { return (flags_ & PROFPACK_BINARY) != 0 ? 0 : 1; }

// A server is useful even without the probe, and tells its clients what is missing.
Status Profiler::apply_rates() {
  FirstFailure failure;
  const auto apply = [&](Named profile, profpack_rate which, std::uint64_t rate) {
    if (!named_[profile].path && !address_) return;
    const Status status = profpack_set_rate(which, rate);
    if (named_[profile].path || status != PROFPACK_UNAVAILABLE) failure.note(status);
  };
  apply(kBlock, PROFPACK_BLOCK_NS, block_rate_ns_);
  apply(kMutex, PROFPACK_MUTEX_FRACTION, mutex_rate_);
  if (named_[kHeap].path) failure.note(turn_heap_on());
  return failure.take();
}

Status Profiler::listen(std::int64_t id, profpack_buffer& address) const {
  return ask({{protocol::kListen, Decimal{id}.text(), address_.get(), token_.get(),
               Decimal{static_cast<std::int64_t>(flags_)}.text()}},
             address);
}

Status Profiler::start() {
  FirstFailure failure;
  if (!std::exchange(is_started_, true)) {
    failure.note(apply_rates());
    next_write_ = saturated_sum(monotonic_ns(), std::max<std::int64_t>(interval_ns_, 0));
  }
  is_stopped_ = false;
  for (Output& output : named_) {
    if (!output.path || output.id != 0) continue;
    const Text path = numbered_path(output);
    const std::int64_t id = new_id();
    if (failure.note(path ? check_is_writable(path.get()) : out_of_memory()) &&
        failure.note(open(id, output.name))) {
      output.id = id;
    }
  }
  if (address_ && server_id_ == 0) {
    Buffer address;
    const std::int64_t id = new_id();
    if (failure.note(listen(id, address))) server_id_ = id;
  }
  return failure.take();
}

Status Profiler::write(int debug) { return write_numbered(debug, false); }

Status Profiler::write_numbered(int debug, bool is_last) {
  FirstFailure failure;
  bool has_written = false;
  for (Output& output : named_) {
    if (!output.path || (is_last && output.id == 0)) continue;
    const bool is_saved =
        failure.note(save(output.id, output.name, numbered_path(output).get(), debug));
    has_written = has_written || is_saved;
    if (is_last) close(output.id);
    // If the sidecar was killed, the recording starts again in its successor.
    if (!is_saved && output.id != 0) open(output.id, output.name);
  }
  if (has_written) ++next_number_;
  if (server_id_ != 0 && !is_last) {
    Buffer address;
    listen(server_id_, address);  // likewise
  }
  return failure.take();
}

Status Profiler::http_address(profpack_buffer& result) {
  if (server_id_ != 0) return listen(server_id_, result);
  result = {strdup(""), 0};
  return result.data != nullptr ? PROFPACK_OK : out_of_memory();
}

Status Profiler::record(const char* name, const char* file, std::uint64_t rate) {
  if (*file == '\0') return fail(PROFPACK_BAD_INPUT, "the file for %s has no name; give one", name);
  Text own_name = formatted("%s", name);
  Text path = absolute(file);
  std::unique_ptr<void, Free> memory{std::malloc(sizeof(Recorded))};
  if (!own_name || !path || !memory) return out_of_memory();
  for (const Recorded* other = newest_recorded_; other != nullptr; other = other->older) {
    if (std::strcmp(other->output.path.get(), path.get()) == 0) {
      return fail(PROFPACK_BAD_INPUT, "%s is already the file of %s; give each profile its own",
                  file, other->output.name);
    }
  }
  if (const Status status = check_is_writable(path.get())) return status;
  std::int64_t id = new_id();
  if (const Status status = open(id, name)) return status;

  const std::string_view kind = name;
  FirstFailure failure;
  if (kind == "block") failure.note(turn_on(PROFPACK_BLOCK_NS, rate, block_rate_ns_));
  if (kind == "mutex") failure.note(turn_on(PROFPACK_MUTEX_FRACTION, rate, mutex_rate_));
  if (kind == "heap" || kind == "allocs") failure.note(turn_heap_on());
  if (const Status status = failure.take()) return status;

  const char* kept_name = own_name.get();
  newest_recorded_ = new (memory.release())
      Recorded{std::move(own_name), {kept_name, std::move(path), id}, newest_recorded_};
  is_stopped_ = false;
  return PROFPACK_OK;
}

// The rates go to 0 last, or the profiles would say that sampling had been off.
Status Profiler::stop() {
  if (!std::exchange(is_stopped_, true)) {
    defer(write_numbered(unattended_debug(), true));
    while (Recorded* recorded = newest_recorded_) {
      newest_recorded_ = recorded->older;
      Output& output = recorded->output;
      defer(save(output.id, output.name, output.path.get(), unattended_debug()));
      close(output.id);
      recorded->~Recorded();
      std::free(recorded);
    }
    close(server_id_);
    profpack_set_rate(PROFPACK_BLOCK_NS, 0);
    profpack_set_rate(PROFPACK_MUTEX_FRACTION, 0);
    is_started_ = false;
  }
  return deferred_.take();
}

std::int64_t Profiler::next_write() const {
  const bool has_any =
      std::ranges::any_of(named_, [](const Output& output) { return output.id != 0; });
  return has_any && interval_ns_ > 0 ? next_write_ : kNever;
}

// Intervals that passed during a slow write are skipped.
void Profiler::write_if_due() {
  if (monotonic_ns() < next_write()) return;
  defer(write(unattended_debug()));
  const std::int64_t now = monotonic_ns();
  next_write_ = saturated_sum(now, interval_ns_ - (now - next_write_) % interval_ns_);
}

// The records are not freed, since another thread may have been freeing one at the fork.
void Profiler::disown() {
  numbers_by_pid_ = numbers_by_pid_ || is_started_ || next_number_ > 0;
  next_number_ = 0;
  for (Output& output : named_) output.id = 0;
  newest_recorded_ = nullptr;
  server_id_ = 0;
  is_started_ = false;
  deferred_ = {};
}

}  // namespace profpack::library
