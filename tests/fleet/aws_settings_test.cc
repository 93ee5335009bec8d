// Where the AWS variables and files send a bundle.
#include <fmt/format.h>

#include "fixtures.h"
#include "tests/schedule/unattended.h"

namespace profpack::test::fleet {
namespace {

struct Configured {
  Configured() {
    fs::create_directory(".aws");
    fs::copy_file(source_file("tests/reading/format-1.tar.gz"), "b.tar.gz");
  }

  // The store is also the proxy, so a request that is meant for Amazon ends there.
  [[nodiscard]] Arguments upload(const Arguments& variables = {}) const {
    const Arguments usual{"AWS_ENDPOINT_URL=", "https_proxy=" + store.url(), "no_proxy=127.0.0.1",
                          "AWS_ACCESS_KEY_ID=key-id", "AWS_SECRET_ACCESS_KEY=very/secret+key"};
    return store.client({"upload", "b.tar.gz", "--upload", "s3://bucket"}, usual + variables);
  }

  // {0} in the text stands for the store's address.
  void write_config(const std::string& text, const std::string& file = "config") const {
    write_file(".aws/" + file, fmt::format(fmt::runtime(text), store.url()));
  }

  void check_is_stored(const Arguments& variables = {}) const {
    fs::remove_all("objects");
    const Result result = run(upload(variables));
    CHECK_MESSAGE(result.status == 0, result.err);
    CHECK(fs::exists("objects/bucket"));
  }

  void check_is_refused(const std::string& cause, const Arguments& variables = {}) const {
    const Result result = run(upload(variables));
    CHECK(result.status == 4);
    CHECK_CONTAINS(result.err, cause);
  }

  Store store;
};

TEST_SUITE("aws_settings") {
  TEST_CASE_FIXTURE(Configured, "an endpoint is found however the files give it") {
    for (const char* text : {
             "[default]\nendpoint_url: {0}\n",
             "\xef\xbb\xbf; ours\r\n[ default ] # all\r\nEndpoint_URL=\"{0}\" # minio\r\n",
             "[default]\r  region = eu-west-1\r  endpoint_url = {0}",
             "[profile default]\nsqs =\n  endpoint_url = x\n  region = no region\nendpoint_url = "
             "{0}\n",
             "[DEFAULT]\nendpoint_url = {0}\n[default]\nregion = eu-west-1\n",
             "[default]\ns3 =\n\tendpoint_url = {0}\n",
             "[default]\nendpoint_url = x\nservices = mine\n[services mine]\nsqs =\n  endpoint_url "
             "= x\n"
             "s3 =\n\n# ours\n  endpoint_url = {0}\n",
             "[profile other]\nnote = one\n  two\n[default]\nendpoint_url = {0}\n",
         }) {
      INFO(std::string{text});
      write_config(text);
      check_is_stored();
    }
    write_config("[default]\nendpoint_url = x\n");
    write_config("[default]\nendpoint_url = {0}\n", "credentials");
    check_is_stored();
    fs::remove(".aws/credentials");
    write_config("[DEFAULT]\nendpoint_url = {0}\n[profile prod]\n");
    write_config("[prod]\nregion = eu-west-1\n", "credentials");
    check_is_stored({"AWS_PROFILE=prod"});
  }

  TEST_CASE_FIXTURE(Configured,
                    "either variable picks the profile, however long its name and lines") {
    const std::string name = "AdministratorAccess-123456789012 of the profiling team";
    write_config("[profile \"" + name + "\"]\nnote = " + std::string(5000, 'x') +
                 "\nendpoint_url = {0}\n[profile \"" + name + " 2\"]\nendpoint_url = x\n");
    check_is_stored({"AWS_PROFILE=" + name});
    check_is_stored({"AWS_DEFAULT_PROFILE=" + name});
    check_is_refused("differ", {"AWS_PROFILE=default", "AWS_DEFAULT_PROFILE=" + name});
    check_is_refused("no [typo]", {"AWS_PROFILE=typo"});
    check_is_refused("no [typo]", {"AWS_DEFAULT_PROFILE=typo"});
  }

  TEST_CASE_FIXTURE(Configured, "a slip that would hide the endpoint is refused with its cause") {
    const std::map<std::string, std::string> causes{
        {"[default]\r\n\r\nendpoint_url\r\n", "config:3: it is no [section] and no key = value"},
        {"[default\nendpoint_url = {0}\n", "config:1: it is no [section]"},
        {"endpoint_url = {0}\n", "config:1: it is in no section"},
        {"[default]\noutput = json\n  endpoint_url = {0}\n", "config:2: the next line is indented"},
        {"[default]\nendpoint_url {0}\n", "config:2: its key is not one word"},
        {"[default]\n\u00a0endpoint_url = {0}\n", "config:2: its key is not one word"},
        {"[default]\nendpoint_url = {0}\n[default]\nendpoint_url =\n", "config:4: an earlier line"},
        {"[default]\nendpoint-url = {0}\n", "write endpoint_url"},
        {"[default]\nendpoint_url =\n  {0}\n", "the key endpoint_url in a form"},
        {"[default]\ns3 =\n  endpoint = {0}\n", "the key s3.endpoint in a form"},
        {"[default]\noutput =\n  endpoint_url = {0}\n", "the key output.endpoint_url"},
        {"[default]\ns3 = {0}\n", "s3 has a value"},
        {"[default]\nservices = m\n[services m]\ns3 = {0}\n", "s3 has a value"},
        {"[default]\nservices = m\n[services m]\ns3 =\n  endpoint = {0}\n", "the key s3.endpoint"},
        {"[default]\nservices = mine\n", "lacks the [services NAME]"},
        {"[default]\nservices = mine\n[services mine]\ns3 =\nendpoint_url = {0}\n",
         "must be indented"},
        {"[default]\nendpoint_url = {0}\nignore_configured_endpoint_urls = True\n", "remove one"}};
    for (const auto& [text, cause] : causes) {
      write_config(text);
      check_is_refused(cause);
    }
    check_is_refused("AWS_CONFIG_FILE: there is no", {"AWS_CONFIG_FILE=$HOME/.aws/config"});
    CHECK(Store::writes().empty());
  }

  TEST_CASE_FIXTURE(Configured, "the host is the one that the AWS tools would ask") {
    const std::map<std::string, std::string> hosts{
        {"region: eu-west-1", "bucket.s3.eu-west-1.amazonaws.com"},
        {"sts_regional_endpoints = regional\nservices = m\n[services m]\nsqs =\n  endpoint_url = x",
         "bucket.s3.us-east-1.amazonaws.com"},
        {"region = eusc-de-east-1", "bucket.s3.eusc-de-east-1.amazonaws.eu"},
        {"use_fips_endpoint = true", "bucket.s3-fips.us-east-1.amazonaws.com"},
        {"use_dualstack_endpoint = true", "bucket.s3.dualstack.us-east-1.amazonaws.com"},
        {"s3 =\n  use_accelerate_endpoint = true", "bucket.s3-accelerate.amazonaws.com"},
        {"s3 =\n  addressing_style = path", "s3.us-east-1.amazonaws.com"},
        {"endpoint_url = https://store.invalid", "store.invalid"},
        {"endpoint_url = https://store.invalid\ns3 =\n  addressing_style = virtual",
         "bucket.store.invalid"}};
    for (const auto& [settings, host] : hosts) {
      write_config("[default]\n" + settings);
      const Child client{upload()};
      store.read_until("no tunnel to " + host + ":443\n");
    }
  }

  TEST_CASE_FIXTURE(Configured, "a private authority comes from the variable, or else ca_bundle") {
    REQUIRE(run({"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=store",
                 "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "ca.pem"})
                .status == 0);
    const Store secure{Arguments{"ca.pem", "key.pem"}};
    const std::string endpoint = "AWS_ENDPOINT_URL=https" + secure.url().substr(4);
    check_is_refused("AWS_CA_BUNDLE", {endpoint});
    write_config("[default]\nca_bundle = ~/ca.pem\n");
    check_is_stored({endpoint});
    write_config("[default]\nca_bundle = none.pem\n");
    check_is_stored({endpoint, "AWS_CA_BUNDLE=ca.pem"});
  }
}

}  // namespace
}  // namespace profpack::test::fleet
