#include "agent/bundle/reader.h"

#include <fmt/format.h>

#include "agent/bundle/bundle_forms.h"
#include "agent/formats/read_limits.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

Reading read_listed(const std::string& name, const std::function<InputFiles()>& list) try {
  InputFiles input = list();
  std::optional<Reading> own = read_own_bundle(input);
  if (!own) return read_foreign_bundle(input);
  if (own->contents.manifest.processes().empty()) {
    own->contents.manifest.add_processes()->set_name("unknown");
  }
  return std::move(*own);
} catch (const TooLarge& error) {
  throw std::runtime_error{
      fmt::format("cannot read {}: {}; if you trust it, unpack it and give one profile at a time",
                  name, error.what())};
} catch (const std::runtime_error& error) {
  throw std::runtime_error{fmt::format("cannot read {}: {}", name, error.what())};
}

}  // namespace

Reading read_contents(const std::string& path) {
  return read_listed(path == "-" ? "standard input" : printable(path),
                     [&] { return list_input(path); });
}

Reading read_contents(std::string bytes, const std::string& name) {
  return read_listed(printable(name), [&] { return list_bytes(std::move(bytes), name); });
}

}  // namespace profpack
