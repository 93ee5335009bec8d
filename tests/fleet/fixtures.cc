#include "fixtures.h"

#include <fcntl.h>

#include <fstream>

namespace profpack::test::fleet {

Store::Store(const Arguments& tls_files)
    : Target(Arguments{"/usr/bin/python3", source_file("tests/fleet/store.py")} + tls_files) {}

std::string Store::url() const {
  return "http://127.0.0.1:" + std::to_string(static_cast<int>(fact("port")));
}

Arguments Store::client(const Arguments& arguments, const Arguments& variables) const {
  const Arguments usual{"AWS_ACCESS_KEY_ID=key-id", "AWS_SECRET_ACCESS_KEY=very/secret+key"};
  return Arguments{"env", "-i", "HOME=" + fs::current_path().string(),
                   "AWS_ENDPOINT_URL=" + url()} +
         (variables.empty() ? usual : variables) + Arguments{profpack()} + arguments;
}

std::vector<std::string> Store::writes() {
  std::ifstream file{"writes"};
  std::vector<std::string> paths;
  for (std::string line; std::getline(file, line);) paths.push_back(line);
  return paths;
}

std::string contents_of(const std::string& path) {
  return read_file_at(AT_FDCWD, path).value_or("");
}

}  // namespace profpack::test::fleet
