#include "agent/store/aws_settings.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agent/store/aws_file.h"
#include "collectors/base/io.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return std::string{trimmed(value != nullptr ? value : "")};
}

std::string first_given(std::initializer_list<std::string> values) {
  const auto* found = std::ranges::find_if_not(values, &std::string::empty);
  return found != values.end() ? *found : "";
}

// systemd sets no HOME for root's services.
std::string home() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> text{};
  if (std::string set = variable("HOME"); !set.empty()) return set;
  getpwuid_r(geteuid(), &entry, text.data(), text.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

std::string expanded(const std::string& path) {
  return path.starts_with("~/") ? home() + path.substr(1) : path;
}

// A scheduler that starts a task as another user may leave it root's HOME.
bool is_in_anothers_home(const std::string& path) {
  const std::string folder = home() + "/";
  return path.starts_with(folder + ".aws/") && access(folder.c_str(), X_OK) != 0;
}

AwsFile read_aws_file(const std::string& path) {
  if (is_in_anothers_home(path)) return {path, ""};
  const auto text = read_file_at(AT_FDCWD, path);
  if (!text && errno != ENOENT && errno != ENOTDIR) {
    throw std::runtime_error{
        fmt::format("cannot read {}: {}; check its permissions", path, error_text(errno))};
  }
  return {path, text.value_or("")};
}

// AWS's tools disagree on which of the two comes first.
std::string profile_name() {
  const std::string usual = variable("AWS_PROFILE");
  const std::string older = variable("AWS_DEFAULT_PROFILE");
  if (usual.empty() || older.empty() || usual == older)
    return first_given({usual, older, "default"});
  throw std::runtime_error{"AWS_PROFILE and AWS_DEFAULT_PROFILE differ; unset one of them"};
}

bool is_true(const std::string& value) { return strcasecmp(value.c_str(), "true") == 0; }

// These values go into HTTP headers, where a space or a line break would do harm.
void check_is_one_word(const std::string& value, std::string_view what) {
  if (std::ranges::all_of(value, [](unsigned char c) { return c > ' ' && c < 0x7f; })) return;
  throw std::runtime_error{fmt::format("the {} is not one word of ASCII; copy it again", what)};
}

std::string region_from(AwsSection& keys) {
  std::string region = first_given(
      {variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), keys["region"], "us-east-1"});
  if (std::ranges::all_of(region,
                          [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; })) {
    return region;
  }
  throw std::runtime_error{"the store's region is malformed; write one like eu-west-1"};
}

std::string endpoint_in_services(const AwsFile& config, const std::string& name) {
  if (name.empty()) return "";
  AwsSection services = config.section("services", name);
  if (services.empty()) {
    throw std::runtime_error{
        "the config file lacks the [services NAME] that the profile names; add it"};
  }
  if (services.contains("endpoint_url")) {
    throw std::runtime_error{"in [services NAME], endpoint_url must be indented below a line s3 ="};
  }
  return services["s3.endpoint_url"];
}

std::string endpoint_from(AwsSection& keys, const AwsFile& config) {
  std::string endpoint =
      first_given({variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL")});
  if (endpoint.empty()) {
    // The last two are those of the AWS CLI's endpoint plugin.
    endpoint = first_given({endpoint_in_services(config, keys["services"]), keys["endpoint_url"],
                            keys["s3.endpoint_url"], keys["s3api.endpoint_url"]});
  }
  if (!endpoint.empty() && is_true(first_given({variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"),
                                                keys["ignore_configured_endpoint_urls"]}))) {
    throw std::runtime_error{
        "an endpoint is set, and so is ignore_configured_endpoint_urls or its variable; remove "
        "one"};
  }
  return endpoint;
}

// The keys that are read here, and AWS's others that have "endpoint" in their name.
bool is_known_endpoint_key(std::string_view key) {
  constexpr std::array kKnown{"endpoint_url",
                              "s3.endpoint_url",
                              "s3api.endpoint_url",
                              "ignore_configured_endpoint_urls",
                              "use_fips_endpoint",
                              "use_dualstack_endpoint",
                              "s3.use_dualstack_endpoint",
                              "s3.use_accelerate_endpoint",
                              "s3.us_east_1_regional_endpoint",
                              "s3_us_east_1_regional_endpoint",
                              "account_id_endpoint_mode",
                              "ec2_metadata_service_endpoint",
                              "ec2_metadata_service_endpoint_mode",
                              "endpoint_discovery_enabled",
                              "sts_regional_endpoints"};
  return std::ranges::count(kKnown, key) > 0;
}

void refuse_stray_endpoints(const AwsSection& keys, bool is_services) {
  const char* place = is_services ? "[services NAME]" : "the profile";
  for (const auto& [key, value] : keys) {
    if ((key == "s3" || key == "s3api") && !value.empty()) {
      throw std::runtime_error{fmt::format(
          "in {}, {} has a value; write endpoint_url = URL, indented below a bare line s3 =", place,
          key)};
    }
    const std::size_t at = key.find("endpoint");
    const bool is_other_services = is_services && key.ends_with(".endpoint_url");
    if (at == std::string::npos || is_known_endpoint_key(key) || is_other_services) continue;
    // The rest of the key is not quoted: it may be the start of a secret value.
    throw std::runtime_error{fmt::format(
        "{} has the key {} in a form or place that gives no store; write endpoint_url = URL on one "
        "line, {}",
        place, key.substr(0, key.find('.', at)),
        is_services ? "indented below a line s3 =" : "not indented")};
  }
}

// With no endpoint, bundles go to Amazon. This checks that no typo hid the intended one.
void check_amazon_is_meant(AwsSection& keys, const AwsFile& config) {
  for (const char* name : {"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"}) {
    const std::string path = expanded(variable(name));
    if (path.empty() || access(path.c_str(), F_OK) == 0) continue;
    throw std::runtime_error{
        fmt::format("{}: there is no {}; correct it, or give /dev/null", name, path)};
  }
  refuse_stray_endpoints(keys, false);
  if (!keys["services"].empty()) {
    refuse_stray_endpoints(config.section("services", keys["services"]), true);
  }
}

AwsSettings credentials_in_variables() {
  AwsSettings settings{
      variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
      first_given({variable("AWS_SESSION_TOKEN"), variable("AWS_SECURITY_TOKEN")})};
  if (settings.key_id.empty() == settings.secret.empty()) return settings;
  throw std::runtime_error{
      "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both"};
}

void choose_route(AwsSettings& settings, AwsSection& keys) {
  settings.addressing_style = keys["s3.addressing_style"];
  settings.uses_fips =
      is_true(first_given({variable("AWS_USE_FIPS_ENDPOINT"), keys["use_fips_endpoint"]}));
  settings.uses_dual_stack = is_true(
      first_given({keys["s3.use_dualstack_endpoint"], variable("AWS_USE_DUALSTACK_ENDPOINT"),
                   keys["use_dualstack_endpoint"]}));
  settings.uses_acceleration = is_true(keys["s3.use_accelerate_endpoint"]);
  settings.certificates = link_certificates();
  if (!settings.certificates && !keys["ca_bundle"].empty()) {
    settings.certificates = expanded(keys["ca_bundle"]);
  }
}

}  // namespace

AwsSettings AwsSettings::read() {
  const std::string profile = profile_name();
  const std::string path =
      expanded(first_given({variable("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"}));
  const AwsFile config =
      read_aws_file(expanded(first_given({variable("AWS_CONFIG_FILE"), "~/.aws/config"})));
  AwsSection keys = read_aws_file(path).section("profile", profile);
  keys.merge(config.section("profile", profile));
  AwsSettings settings = credentials_in_variables();
  if (keys.empty() && profile != "default" && !settings.key_id.empty()) {
    throw std::runtime_error{
        fmt::format("the AWS files have no [{}], or nothing in it; correct or unset AWS_PROFILE or "
                    "AWS_DEFAULT_PROFILE",
                    profile)};
  }
  if (settings.key_id.empty()) {
    settings = {keys["aws_access_key_id"], keys["aws_secret_access_key"],
                first_given({keys["aws_session_token"], keys["aws_security_token"]})};
  }
  settings.endpoint = endpoint_from(keys, config);
  if (settings.endpoint.empty()) check_amazon_is_meant(keys, config);
  if (settings.key_id.empty() || settings.secret.empty()) {
    throw std::runtime_error{fmt::format(
        "there are no credentials for the store; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
        "or put aws_access_key_id and aws_secret_access_key under [{}] in {}",
        profile, path)};
  }
  check_is_one_word(settings.key_id, "access key's id");
  check_is_one_word(settings.session_token, "session token");
  settings.region = region_from(keys);
  choose_route(settings, keys);
  return settings;
}

std::optional<std::string> link_certificates() {
  const std::string path = variable("AWS_CA_BUNDLE");
  return path.empty() ? std::nullopt : std::optional{path};
}

}  // namespace profpack
