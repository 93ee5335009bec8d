// What nearly every test needs.
#pragma once

#include <doctest/doctest.h>
#include <sys/syscall.h>

#include <csignal>
#include <string>
#include <string_view>

#include "child.h"
#include "opened_bundle.h"
#include "skip.h"
#include "stage.h"

namespace profpack::test {

namespace fs = std::filesystem;

// Runs the case once for each value, as a subcase named after it.
std::string each_of(const std::vector<std::string>& values);

Arguments with_probe(const Arguments& command, const Arguments& rates = {});

// One of the programs in targets/, started and ready.
struct Target : Child {
  explicit Target(const Arguments& arguments, const Confinement& confinement = {})
      : Child(arguments, confinement) {
    await_ready();
  }
};

OpenedBundle capture(const Child& target, const Arguments& options = {"--cpu", "0"},
                     const Confinement& confinement = {});

// A capture that goes on while the test acts. Its window is open once it is constructed.
struct OpenCapture : Child {
  OpenCapture(const Child& target, const Arguments& options, const Confinement& confinement = {});

  // As Ctrl-C does.
  OpenedBundle end();
};

// Waits until an agent has been through several rounds of its CPU window.
void await_sampling(pid_t agent, int windows = 1);
std::size_t perf_events_of(const Child& agent);
inline void await_sampling(const Child& agent, int windows = 1) {
  await_sampling(agent.pid(), windows);
}

// The three kinds of host, each named after the best CPU source that it allows. Those that this
// machine cannot imitate, for want of root or of perf events, are reported as skipped.
std::string each_cpu_source();
Confinement host_with(const std::string& source);
bool is_root();

// From the kernel's own count.
double cpu_ns_of(pid_t pid);

// Whether the probe's timers sample the process. Those that only wait for a request do not count.
bool has_samplers(pid_t pid);

// A target says "ready" when its threads exist, a moment before they are all asleep.
void await_all_asleep(const Child& child);

// Invalid if nothing listens on that Unix socket.
UniqueFd connect_to(const std::string& path);

bool contains(const std::string& text, const std::string& part);
std::vector<std::string> files_here();

// Wide enough that chance fails a test about once in a million runs.
inline constexpr double kSigmas = 5;

}  // namespace profpack::test

#define CHECK_NEAR(value, expected, tolerance)                                   \
  do {                                                                           \
    const double got = (value);                                                  \
    const double want = (expected);                                              \
    const double slack = (tolerance);                                            \
    INFO(#value " is ", got, ", and should be ", want, " give or take ", slack); \
    CHECK((got >= want - slack && got <= want + slack));                         \
  } while (false)

// A message is evaluated only on failure, and a check inside it would deadlock doctest.
#define CHECK_CONTAINS(text, part)                               \
  do {                                                           \
    const std::string searched_text{std::string_view{text}};     \
    CHECK_MESSAGE(contains(searched_text, part), searched_text); \
  } while (false)
