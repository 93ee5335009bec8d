#include "agent/store/signature.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nettle/hmac.h>

#include <algorithm>
#include <map>

#include "agent/bundle/bundle.h"
#include "collectors/base/io.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::string_view kAlgorithm = "AWS4-HMAC-SHA256";

std::string hmac(std::string_view key, std::string_view text) {
  hmac_sha256_ctx context{};
  hmac_sha256_set_key(&context, key.size(), reinterpret_cast<const std::uint8_t*>(key.data()));
  hmac_sha256_update(&context, text.size(), reinterpret_cast<const std::uint8_t*>(text.data()));
  std::string digest(SHA256_DIGEST_SIZE, '\0');
  hmac_sha256_digest(&context, digest.size(), reinterpret_cast<std::uint8_t*>(digest.data()));
  return digest;
}

// The parts of a URL, exactly as they are sent.
struct Address {
  explicit Address(std::string_view url) {
    const std::string_view usual_port = url.starts_with("https:") ? ":443" : ":80";
    url.remove_prefix(url.find("//") + 2);
    host = url.substr(0, url.find('/'));
    url.remove_prefix(host.size());
    if (host.ends_with(usual_port)) host.remove_suffix(usual_port.size());
    path = url.substr(0, url.find('?'));
    query = url.substr(std::min(path.size() + 1, url.size()));
  }

  std::string_view host;
  std::string_view path;
  std::string_view query;
};

// Sorted by their names, which are in lower case.
using Headers = std::map<std::string, std::string>;

Headers parse_headers(const std::vector<std::string>& lines) {
  Headers headers;
  for (const std::string& line : lines) {
    std::string name = line.substr(0, line.find(':'));
    for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
    headers[name] = trimmed(std::string_view{line}.substr(name.size() + 1));
  }
  return headers;
}

}  // namespace

std::vector<std::string> headers_to_send(const StoreRequest& request,
                                         std::chrono::system_clock::time_point time) {
  if (!request.signer) return request.headers;
  const AwsSettings& signer = *request.signer;
  const Address address{request.url};
  const std::string body_hash = sha256(request.body.value_or(""));
  const std::string stamp =
      fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));

  std::vector<std::string> lines = request.headers;
  lines.push_back(fmt::format("Host: {}", address.host));
  lines.push_back("x-amz-content-sha256: " + body_hash);
  lines.push_back("x-amz-date: " + stamp);
  if (!signer.session_token.empty()) {
    lines.push_back("x-amz-security-token: " + signer.session_token);
  }

  std::string canonical =
      fmt::format("{}\n{}\n{}\n", request.body ? "PUT" : "GET", address.path, address.query);
  std::vector<std::string> names;
  for (const auto& [name, value] : parse_headers(lines)) {
    canonical += fmt::format("{}:{}\n", name, value);
    names.push_back(name);
  }
  canonical += fmt::format("\n{}\n{}", join(names, ";"), body_hash);

  const std::string scope = fmt::format("{:.8}/{}/s3/aws4_request", stamp, signer.region);
  std::string key = "AWS4" + signer.secret;
  for (const std::string_view part : words_of(scope, "/")) key = hmac(key, part);
  const std::string signature =
      hmac(key, fmt::format("{}\n{}\n{}\n{}", kAlgorithm, stamp, scope, sha256(canonical)));
  lines.push_back(fmt::format("Authorization: {} Credential={}/{}, SignedHeaders={}, Signature={}",
                              kAlgorithm, signer.key_id, scope, join(names, ";"),
                              to_hex(std::as_bytes(std::span{signature}))));
  return lines;
}

}  // namespace profpack
