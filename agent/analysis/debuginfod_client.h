#pragma once

#include <memory>
#include <optional>
#include <string>

namespace profpack {

// Asks the servers in DEBUGINFOD_URLS. The library is loaded only now, so that an agent neither
// needs it nor carries its HTTP client.
class DebuginfodClient {
 public:
  // Throws BadInput if no server is named, and std::runtime_error if the library is missing.
  DebuginfodClient();
  ~DebuginfodClient();

  // The path of the build's debug file in the client's cache; empty if no server has it.
  // Throws std::system_error if they could not be asked.
  std::optional<std::string> fetch(const std::string& build_id);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace profpack
