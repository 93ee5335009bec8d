#include "agent/store/bucket.h"

#include <fmt/format.h>
#include <nettle/base64.h>
#include <nettle/md5.h>

#include <algorithm>
#include <array>

#include "agent/net/server_url.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

bool never() { return false; }

// A bucket with Object Lock refuses an upload without it.
std::string md5_header(std::string_view bytes) {
  md5_ctx context{};
  md5_init(&context);
  md5_update(&context, bytes.size(), reinterpret_cast<const std::uint8_t*>(bytes.data()));
  std::array<std::uint8_t, MD5_DIGEST_SIZE> digest{};
  md5_digest(&context, digest.size(), digest.data());
  std::string text(BASE64_ENCODE_RAW_LENGTH(digest.size()), '\0');
  base64_encode_raw(text.data(), digest.size(), digest.data());
  return "Content-MD5: " + text;
}

// Some regions have a domain of their own.
std::string_view domain_of(std::string_view region) {
  using Cloud = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Cloud, 6> kClouds{{{"cn-", "amazonaws.com.cn"},
                                          {"eusc-", "amazonaws.eu"},
                                          {"us-iso-", "c2s.ic.gov"},
                                          {"us-isob-", "sc2s.sgov.gov"},
                                          {"us-isof-", "csp.hci.ic.gov"},
                                          {"eu-isoe-", "cloud.adc-e.uk"}}};
  for (const auto& [start, domain] : kClouds) {
    if (region.starts_with(start)) return domain;
  }
  return "amazonaws.com";
}

std::string amazon_url(const std::string& name, const AwsSettings& settings) {
  // Amazon's certificate covers no name with a dot in it.
  const bool has_dot = name.find('.') != std::string::npos;
  const char* stack = settings.uses_dual_stack ? ".dualstack" : "";
  const std::string_view domain = domain_of(settings.region);
  if (settings.uses_acceleration) {
    if (!has_dot && !settings.uses_fips) {
      return fmt::format("https://{}.s3-accelerate{}.{}", name, stack, domain);
    }
    throw std::runtime_error{
        "use_accelerate_endpoint works neither with FIPS nor with a dot in the bucket's name; "
        "remove it"};
  }
  const std::string host = fmt::format("s3{}{}.{}.{}", settings.uses_fips ? "-fips" : "", stack,
                                       settings.region, domain);
  return has_dot || settings.addressing_style == "path" ? fmt::format("https://{}/{}", host, name)
                                                        : fmt::format("https://{}.{}", name, host);
}

std::string bucket_url(const std::string& name, const AwsSettings& settings) {
  if (settings.endpoint.empty()) return amazon_url(name, settings);
  const auto endpoint = ServerUrl::parse(settings.endpoint);
  if (!endpoint || endpoint->user || !endpoint->query.empty()) {
    throw std::runtime_error{
        "the store's endpoint is malformed; set AWS_ENDPOINT_URL to one like https://minio:9000"};
  }
  const std::string path = endpoint->path.substr(0, endpoint->path.find_last_not_of('/') + 1);
  const std::string& host = endpoint->host;
  const bool is_address =
      host.starts_with('[') || host.find_first_not_of("0123456789.") > host.size();
  if (settings.addressing_style != "virtual" || is_address) {
    return fmt::format("{}{}/{}", endpoint->origin(), path, name);
  }
  return fmt::format("{}://{}.{}:{}{}", endpoint->scheme, name, host, endpoint->port, path);
}

}  // namespace

Bucket::Bucket(std::string_view url) {
  url.remove_prefix(url.find("//") + 2);
  name_ = url.substr(0, url.find('/'));
  url.remove_prefix(name_.size());
  url.remove_prefix(std::min(url.find_first_not_of('/'), url.size()));
  prefix_ = url.substr(0, url.find_last_not_of('/') + 1);
  // The error does not quote the name, since people put their access keys before the bucket.
  if (name_.empty() || percent_encoded(name_) != name_) {
    throw BadInput{
        "the bucket's name is malformed; write s3://bucket/prefix, with the store's address in "
        "AWS_ENDPOINT_URL and its keys in the other AWS_* variables"};
  }
}

std::string Bucket::url_of(std::string_view key) const {
  return fmt::format("s3://{}/{}", name_, key);
}

StoreRequest Bucket::request_for(const std::string& key) const {
  AwsSettings settings = AwsSettings::read();
  std::string url = fmt::format("{}/{}", bucket_url(name_, settings), percent_encoded(key, "/"));
  return {.url = std::move(url), .signer = std::move(settings)};
}

void Bucket::put(const std::string& key, std::string_view bytes,
                 const IsCancelled& is_cancelled) const {
  constexpr long kExists = 412;
  constexpr long kNotImplemented = 501;
  StoreRequest request = request_for(key);
  request.body = bytes;
  // If a reply is lost and the upload retried, a versioned bucket must not store it twice.
  request.headers = {md5_header(bytes), "If-None-Match: *"};
  try {
    ask_store(request, is_cancelled);
  } catch (const StoreError& error) {
    if (error.status == kExists) return;
    if (error.status != kNotImplemented) throw;
    request.headers.pop_back();
    ask_store(request, is_cancelled);
  }
}

std::string Bucket::get(const std::string& key) const { return ask_store(request_for(key), never); }

void Bucket::list(const std::string& start,
                  const std::function<void(const std::string&)>& visit) const {
  for (std::string token;;) {
    StoreRequest request = request_for("");
    request.url += fmt::format(
        "?{}encoding-type=url&list-type=2&prefix={}",
        token.empty() ? "" : fmt::format("continuation-token={}&", percent_encoded(token)),
        percent_encoded(start));
    const ListReply page{ask_store(request, never)};
    for (const std::string& key : page.keys) visit(key);
    if (!page.is_truncated) return;
    if (page.next_token.empty() || page.next_token == token) {
      throw std::runtime_error{"the store cut its list short; it must support ListObjectsV2"};
    }
    token = page.next_token;
  }
}

}  // namespace profpack
