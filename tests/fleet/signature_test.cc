#include "agent/store/signature.h"

#include "collectors/base/text.h"
#include "testing.h"

namespace profpack::test::fleet {
namespace {

// With the keys and the time of the examples in S3's API reference.
std::string headers_for(const std::string& url, const std::vector<std::string>& headers = {}) {
  const AwsSettings signer{.key_id = "AKIAIOSFODNN7EXAMPLE",
                           .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
                           .region = "us-east-1"};
  const std::chrono::sys_days day{std::chrono::year{2013} / 5 / 24};
  return join(headers_to_send({.url = url, .headers = headers, .signer = signer}, day), "\n");
}

}  // namespace

TEST_SUITE_BEGIN("fleet");

TEST_CASE("signatures are those of Amazon's examples, with the usual port or without") {
  const std::string bucket = "https://examplebucket.s3.amazonaws.com" + each_of({"/", ":443/"});
  CHECK_CONTAINS(headers_for(bucket + "test.txt", {"Range: bytes=0-9"}),
                 "Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
  CHECK_CONTAINS(headers_for(bucket + "?max-keys=2&prefix=J"),
                 "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

TEST_SUITE_END();

}  // namespace profpack::test::fleet
