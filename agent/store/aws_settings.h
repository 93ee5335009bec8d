// What the AWS_* variables and the two files in ~/.aws say. Nothing else is asked: no metadata
// service, and no helper program.
#pragma once

#include <optional>
#include <string>

namespace profpack {

struct AwsSettings {
  // Throws std::runtime_error. No message quotes a value, since any might be a secret.
  static AwsSettings read();

  std::string key_id;
  std::string secret;
  std::string session_token;
  std::string region;
  std::string endpoint;          // empty for Amazon's own
  std::string addressing_style;  // path, virtual, or else whichever suits the endpoint
  bool uses_fips = false;        // these three choose among Amazon's endpoints
  bool uses_dual_stack = false;
  bool uses_acceleration = false;
  std::optional<std::string> certificates;
};

// AWS_CA_BUNDLE alone, since a signed link belongs to no profile.
std::optional<std::string> link_certificates();

}  // namespace profpack
