#pragma once

#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <string>

namespace profpack {

// The host's file of certificate authorities, unless libcurl finds it by itself. libcurl knows only
// its own distribution's path, and the archive runs on others too: Red Hat's, SUSE's and Alpine.
inline std::optional<std::string> system_certificates() {
  if (const char* chosen = secure_getenv("SSL_CERT_FILE")) return chosen;
  if (access("/etc/ssl/certs/ca-certificates.crt", F_OK) == 0) return std::nullopt;
  for (const char* path :
       {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return std::nullopt;
}

}  // namespace profpack
