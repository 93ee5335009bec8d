// The archive's bin/profpack. See layout.h.
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "packaging/archive/layout.h"

int main(int argc, char** argv) {
  using namespace profpack::archive;
  std::array<char, PATH_MAX> own{};
  if (readlink("/proc/self/exe", own.data(), own.size() - 1) < 0) {
    std::perror("profpack: mount /proc; cannot read /proc/self/exe");
    return EXIT_FAILURE;
  }
  std::string folder = own.data();
  folder.erase(folder.rfind('/'));
  const std::string loader = folder + std::string{kLoader};
  const std::string program = folder + std::string{kProgram};

  std::vector<const char*> arguments{argv[0], "--inhibit-cache", program.c_str()};
  arguments.insert(arguments.end(), argv + 1, argv + argc + 1);

  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const bool is_for_loader = std::string_view{*entry}.starts_with("LD_");
    entries.push_back(std::string{is_for_loader ? kHidden : ""} + *entry);
  }
  for (std::size_t index = 0; index < entries.size(); ++index)
    environ[index] = entries[index].data();

  execv(loader.c_str(), const_cast<char**>(arguments.data()));
  std::perror(("profpack: unpack the whole archive again; cannot run " + loader).c_str());
  return EXIT_FAILURE;
}
