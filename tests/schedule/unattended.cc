#include "unattended.h"

#include <fcntl.h>

#include <fstream>

#include "agent/formats/gzip.h"
#include "agent/formats/json.h"

namespace profpack::test {

WrittenBundle::WrittenBundle(const std::string& file) : OpenedBundle(from_file(file)), path(file) {
  parse_json(files.at("manifest.json"), manifest);
}

WrittenBundle await_bundle(Child& agent) {
  agent.read_until(": wrote ");
  return WrittenBundle{agent.read_until(".tar.gz")};
}

Watcher::Watcher(const Arguments& options) : Agent(Arguments{"--dir", "kept"} + options) {
  read_until("watching pid");
}

std::set<std::string> names_in(const std::string& folder) {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder}) {
    names.insert(entry.path().filename());
  }
  return names;
}

WrittenBundle only_bundle_in(const std::string& folder) {
  const std::set<std::string> names = names_in(folder);
  REQUIRE(names.size() == 1);
  return WrittenBundle{folder + "/" + *names.begin()};
}

void write_file(const std::string& path, const std::string& bytes) { std::ofstream{path} << bytes; }

std::string write_old_bundle(const std::string& time, const std::string& mark) {
  const auto saved = read_file_at(AT_FDCWD, source_file("tests/reading/format-1.tar.gz"));
  std::string name = "profpack-grower-" + time + "-5000000.tar.gz";
  write_file("kept/" + name, gzip(gunzip(saved.value_or("")), mark));
  return name;
}

std::string uniquely_named_grower() {
  std::string name = "grow" + std::to_string(getpid());
  fs::copy_file(target("grower"), name);
  return name;
}

}  // namespace profpack::test
