// A running agent, and curl as its client.
#pragma once

#include <map>
#include <string>

#include "testing.h"

namespace profpack::test {

struct Reply {
  // From the bytes on the wire, as `curl -i` prints them.
  explicit Reply(const std::string& raw);

  int status = 0;  // 0 if there was no reply
  std::map<std::string, std::string> headers;
  std::string body;
};

// `profpack serve` on agent.sock in the test's folder, ready for requests.
struct Agent : Child {
  explicit Agent(const Arguments& options, const Confinement& confinement = {});

  std::string url;  // if it was told to --listen
};

// Merges standard error into standard output, where a test can wait for it.
Arguments with_messages(const Arguments& command);

Arguments curl_over_socket(const std::string& path, const Arguments& options = {});
Reply get(const std::string& path, const Arguments& options = {}, const Confinement& caller = {});
Reply get_url(const std::string& url, const Arguments& options = {});

// Sends these bytes, and leaves the connection open.
UniqueFd send_raw(const std::string& bytes);
Reply read_reply(const UniqueFd& connection);
std::string request_for(const std::string& path);

double metric(const std::string& name);

struct Footprint {
  std::size_t threads;
  std::size_t descriptors;
  double resident_mib;
};
Footprint footprint_of(const Child& agent);

}  // namespace profpack::test
