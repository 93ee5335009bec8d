#include "reader.h"

#include <fmt/format.h>

#include "foreign_bundle.h"
#include "own_bundle.h"
#include "read_limits.h"
#include "text.h"

namespace profpack {
namespace {

Reading read_input(const std::string& path) {
  InputFiles input = list_input(path);
  std::optional<Reading> own = read_own_bundle(input);
  if (!own) return read_foreign_bundle(input);
  if (own->contents.manifest.processes().empty()) {
    own->contents.manifest.add_processes()->set_name("unknown");
  }
  return std::move(*own);
}

}  // namespace

Reading read_contents(const std::string& path) {
  const std::string name = path == "-" ? "standard input" : printable(path);
  try {
    return read_input(path);
  } catch (const TooLarge& error) {
    throw std::runtime_error{
        fmt::format("cannot read {}: {}; if you trust it, unpack it and give one profile at a time",
                    name, error.what())};
  } catch (const std::runtime_error& error) {
    throw std::runtime_error{fmt::format("cannot read {}: {}", name, error.what())};
  }
}

}  // namespace profpack
