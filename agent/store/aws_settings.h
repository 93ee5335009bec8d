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
  std::string endpoint;  // empty for Amazon's own
};

// AWS_CA_BUNDLE.
std::optional<std::string> store_certificates();

}  // namespace profpack
