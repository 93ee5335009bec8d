#pragma once

#include <string>
#include <vector>

#include "testing.h"

namespace profpack::test::fleet {

struct Store : Target {
  // With the files of a certificate and of its key, it speaks TLS.
  explicit Store(const Arguments& tls_files);
  Store() : Store(Arguments{}) {}

  [[nodiscard]] std::string url() const;

  // profpack, with the credentials and the address of this store and of no other.
  [[nodiscard]] Arguments client(const Arguments& arguments, const Arguments& variables = {}) const;

  // Each as often as it was written.
  static std::vector<std::string> writes();
};

std::string contents_of(const std::string& path);

}  // namespace profpack::test::fleet
