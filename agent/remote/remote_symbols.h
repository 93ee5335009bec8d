#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "agent/formats/profile_builder.h"
#include "agent/remote/http_client.h"

namespace profpack {

// Names addresses through a server's `symbol` route, asking for each only once.
class RemoteSymbols {
 public:
  RemoteSymbols(HttpClient& client, std::string path) : client_(client), path_(std::move(path)) {}

  // Names the locations that have no lines. A server's failure is not thrown; see trouble().
  void name(pprof::Profile& profile);

  // Why the route was given up.
  [[nodiscard]] const std::optional<std::string>& trouble() const { return trouble_; }

 private:
  void look_up(std::span<const std::uint64_t> addresses);
  void take_names(std::string_view reply);

  HttpClient& client_;
  std::string path_;
  bool takes_post_ = true;
  std::unordered_map<std::uint64_t, std::string> names_;  // empty where it has none
  std::optional<std::string> trouble_;
};

}  // namespace profpack
