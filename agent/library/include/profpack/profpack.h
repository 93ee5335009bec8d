/* Profiling from inside a program. C gets the API of c_api.h, which says what each call does.
 * C++17 also gets the one below, which is inline over it, and C++20 its calls with a stop token. */
#ifndef PROFPACK_PROFPACK_H_
#define PROFPACK_PROFPACK_H_

#include "c_api.h"

#if defined(__cplusplus) && __cplusplus >= 201703L && defined(__cpp_exceptions)

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#if __cplusplus >= 202002L && __has_include(<stop_token>)
#include <stop_token>
#endif

namespace profpack {
inline namespace v1 {

// Any std::chrono duration converts to this.
using Seconds = std::chrono::duration<double>;

// What every call throws when it fails.
class Error : public std::runtime_error {
 public:
  Error(profpack_status status, const char* message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] profpack_status status() const noexcept { return status_; }

 private:
  profpack_status status_;
};

class ProfileNotFound : public Error {
 public:
  explicit ProfileNotFound(const char* message) : Error(PROFPACK_NOT_FOUND, message) {}
};

// 0 turns a profile off.
struct Rates {
  std::uint64_t heap_bytes = 0;
  std::chrono::nanoseconds block{};
  std::uint64_t mutex_fraction = 0;
};

// The rates that are left out stay as they are.
struct RateChange {
  std::optional<std::uint64_t> heap_bytes{};
  std::optional<std::chrono::nanoseconds> block{};
  std::optional<std::uint64_t> mutex_fraction{};
};

struct BundleOptions {
  Seconds cpu{};  // 0 leaves the profile out
  Seconds trace{};
  bool with_children = false;
  bool with_args = false;
  bool anonymize = false;
};

namespace detail {

inline void check(profpack_status status) {
  if (status == PROFPACK_NOT_FOUND) throw ProfileNotFound{profpack_last_error()};
  if (status != PROFPACK_OK) throw Error{status, profpack_last_error()};
}

template <typename Call, typename... Arguments>
std::string result_of(Call call, Arguments... arguments) {
  profpack_buffer buffer{};
  const std::unique_ptr<profpack_buffer, void (*)(profpack_buffer*)> owner{&buffer,
                                                                           profpack_buffer_free};
  check(call(arguments..., &buffer));
  return {buffer.data, buffer.size};
}

inline std::int64_t nanoseconds_in(Seconds duration) {
  constexpr double kForEver = 9e18;
  const double nanoseconds = duration.count() * 1e9;
  return nanoseconds > 0 ? static_cast<std::int64_t>(std::clamp(nanoseconds, 1.0, kForEver)) : 0;
}

inline std::uint64_t rate_of(std::chrono::nanoseconds block) {
  return block.count() > 0 ? static_cast<std::uint64_t>(block.count()) : 0;
}

inline std::uint64_t rate(profpack_rate which) {
  std::uint64_t value = 0;
  check(profpack_get_rate(which, &value));
  return value;
}

inline profpack_bundle_options in_c(const BundleOptions& options) {
  return {sizeof(profpack_bundle_options), nanoseconds_in(options.cpu),
          nanoseconds_in(options.trace),
          (options.with_children ? PROFPACK_BUNDLE_WITH_CHILDREN : 0) |
              (options.with_args ? PROFPACK_BUNDLE_WITH_ARGS : 0) |
              (options.anonymize ? PROFPACK_BUNDLE_ANONYMIZE : 0)};
}

}  // namespace detail

inline void set_profiling(bool on) { detail::check(profpack_set_profiling(on ? 1 : 0)); }

inline Rates rates() {
  return {detail::rate(PROFPACK_HEAP_BYTES),
          std::chrono::nanoseconds{static_cast<std::int64_t>(detail::rate(PROFPACK_BLOCK_NS))},
          detail::rate(PROFPACK_MUTEX_FRACTION)};
}

inline void set_rates(const RateChange& change) {
  if (change.heap_bytes) detail::check(profpack_set_rate(PROFPACK_HEAP_BYTES, *change.heap_bytes));
  if (change.block) {
    detail::check(profpack_set_rate(PROFPACK_BLOCK_NS, detail::rate_of(*change.block)));
  }
  if (change.mutex_fraction) {
    detail::check(profpack_set_rate(PROFPACK_MUTEX_FRACTION, *change.mutex_fraction));
  }
}

// Puts back what `rates` returned. As a template, it leaves braces to the function above.
template <typename All, std::enable_if_t<std::is_same_v<All, Rates>, int> = 0>
void set_rates(const All& all) {
  set_rates({all.heap_bytes, all.block, all.mutex_fraction});
}

inline std::string cmdline() { return detail::result_of(profpack_cmdline); }

inline std::string lookup(const std::string& name, int debug = 0) {
  return detail::result_of(profpack_lookup, name.c_str(), debug);
}

inline std::string cpu_profile(Seconds duration) {
  return detail::result_of(profpack_cpu_profile, nullptr, detail::nanoseconds_in(duration));
}

inline std::string trace(Seconds duration) {
  return detail::result_of(profpack_trace, nullptr, detail::nanoseconds_in(duration));
}

inline std::string collect_all(const BundleOptions& options = {}) {
  const profpack_bundle_options converted = detail::in_c(options);
  return detail::result_of(profpack_collect_all, nullptr, &converted);
}

#ifdef __cpp_lib_jthread

namespace detail {

template <typename Call, typename Argument>
std::string result_until(const std::stop_token& stop, Call call, Argument argument) {
  const std::unique_ptr<profpack_cancel, void (*)(profpack_cancel*)> cancel{profpack_cancel_new(),
                                                                            profpack_cancel_free};
  if (!cancel) throw std::bad_alloc{};
  const std::stop_callback on_stop{stop, [&] { profpack_cancel_request(cancel.get()); }};
  return result_of(call, stop.stop_possible() ? cancel.get() : nullptr, argument);
}

}  // namespace detail

inline std::string cpu_profile(const std::stop_token& stop, Seconds duration) {
  return detail::result_until(stop, profpack_cpu_profile, detail::nanoseconds_in(duration));
}

inline std::string trace(const std::stop_token& stop, Seconds duration) {
  return detail::result_until(stop, profpack_trace, detail::nanoseconds_in(duration));
}

inline std::string collect_all(const std::stop_token& stop, const BundleOptions& options = {}) {
  const profpack_bundle_options converted = detail::in_c(options);
  return detail::result_until(stop, profpack_collect_all, &converted);
}

#endif  // __cpp_lib_jthread

// The members up to `profile_interval` are the flags of those names. An empty text is off.
struct Options {
  std::string pprof{};
  std::string cpu_profile{};
  std::string heap_profile{};
  std::string thread_create_profile{};
  std::string block_profile{};
  std::string mutex_profile{};
  std::chrono::nanoseconds block_profile_rate{200};
  std::uint64_t mutex_profile_rate = 200;
  Seconds profile_interval{};
  bool binary = false;     // writes at intervals and at the stop are pprof, not text
  std::string token{};     // that the server requires of its clients
  bool no_token = false;   // listen beyond loopback without one
  bool with_args = false;  // the server may tell the program's arguments

  // Takes profpack's flags out of the arguments, and leaves the others.
  static Options from_flags(int& argc, char** argv) {
    profpack_options flags = PROFPACK_OPTIONS_INIT;
    detail::check(profpack_options_from_flags(&flags, &argc, argv));
    const auto text = [](const char* value) { return value != nullptr ? value : ""; };
    return {text(flags.pprof),
            text(flags.cpu_profile),
            text(flags.heap_profile),
            text(flags.thread_create_profile),
            text(flags.block_profile),
            text(flags.mutex_profile),
            std::chrono::nanoseconds{static_cast<std::int64_t>(flags.block_profile_rate_ns)},
            flags.mutex_profile_rate,
            std::chrono::nanoseconds{flags.profile_interval_ns}};
  }
};

// Its destructor stops it.
class Profiler {
 public:
  explicit Profiler(const Options& options = {}) {
    const profpack_options converted{sizeof(profpack_options),
                                     options.pprof.c_str(),
                                     options.cpu_profile.c_str(),
                                     options.heap_profile.c_str(),
                                     options.thread_create_profile.c_str(),
                                     options.block_profile.c_str(),
                                     options.mutex_profile.c_str(),
                                     detail::rate_of(options.block_profile_rate),
                                     options.mutex_profile_rate,
                                     detail::nanoseconds_in(options.profile_interval),
                                     options.token.c_str(),
                                     (options.binary ? PROFPACK_BINARY : 0) |
                                         (options.no_token ? PROFPACK_NO_TOKEN : 0) |
                                         (options.with_args ? PROFPACK_WITH_ARGS : 0)};
    profpack_profiler* made = nullptr;
    detail::check(profpack_profiler_new(&converted, &made));
    handle_.reset(made);
  }

  void start() { detail::check(profpack_profiler_start(handle_.get())); }
  void write(int debug = 0) { detail::check(profpack_profiler_write(handle_.get(), debug)); }
  [[nodiscard]] std::string http_address() const {
    return detail::result_of(profpack_profiler_http_address, handle_.get());
  }
  void record(const std::string& name, const std::string& file, std::uint64_t rate = 0) {
    detail::check(profpack_profiler_record(handle_.get(), name.c_str(), file.c_str(), rate));
  }
  void stop() { detail::check(profpack_profiler_stop(handle_.get())); }
  void stop_on_signal(int signal, bool then_exit) {
    detail::check(profpack_profiler_stop_on_signal(handle_.get(), signal, then_exit ? 1 : 0));
  }

 private:
  std::unique_ptr<profpack_profiler, void (*)(profpack_profiler*)> handle_{nullptr,
                                                                           profpack_profiler_free};
};

}  // namespace v1
}  // namespace profpack

#endif /* C++17 */
#endif /* PROFPACK_PROFPACK_H_ */
