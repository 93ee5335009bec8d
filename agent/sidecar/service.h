// agent/sidecar: the process that libprofpack starts to profile its host, and the calls it answers.
#pragma once

#include <profpack/c_api.h>

#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <vector>

#include "agent/server/routes.h"
#include "agent/sidecar/host_server.h"
#include "agent/sidecar/recording.h"
#include "collectors/base/io.h"

namespace profpack {

using Words = std::vector<std::string>;

// A failure that has a status of its own in the library.
class CallFailure : public std::runtime_error {
 public:
  CallFailure(profpack_status code, const std::string& message)
      : std::runtime_error(message), status(code) {}

  profpack_status status;
};

// Thread-safe.
class Service {
 public:
  explicit Service(pid_t host) : host_{.pid_or_name = std::to_string(host)} {}

  // Throws CallFailure, BadInput or Unavailable.
  std::string answer(const Words& request, const std::stop_token& stop);

  // Gives back memory that has not been used for a while.
  void trim();

  // Gives the servers a moment to deliver what they have.
  void shut_down();

 private:
  // What stays open from one call to the next.
  struct Opened {
    std::shared_ptr<Recording> recording;
    std::shared_ptr<HostServer> server;
  };

  std::string lookup(const std::string& name, const std::string& debug,
                     const std::stop_token& stop);
  std::string window(const Words& request, const std::stop_token& stop);
  std::string bundle(const Words& request, const std::stop_token& stop);
  void open(const Words& request);
  std::string take(const Words& request, const std::stop_token& stop);
  std::string listen(const Words& request);
  void close(const Words& request);

  Agent& agent();
  std::shared_ptr<Session> own_session(bool with_children);
  Capture capture(Request request, const std::stop_token& stop);
  Opened find(const std::string& id);

  const TargetSpec host_;
  std::mutex mutex_;
  std::shared_ptr<Agent> agent_;
  std::map<std::string, Opened> opened_;
};

// Reads one request of the library's, and replies with its result or its failure.
void answer_call(const UniqueFd& socket, Service& service) noexcept;

// Answers the library in process `host`, until that exits or calls exec. Call it while this process
// has one thread, and exit right after: calls may still be under way.
void run_sidecar(pid_t host);

}  // namespace profpack
