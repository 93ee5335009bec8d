// A GET or a PUT to an object store, its XML replies, and what its failures mean.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "agent/store/aws_settings.h"

namespace profpack {

using IsCancelled = std::function<bool()>;

// Its text holds no credentials, and no link.
class StoreError : public std::runtime_error {
 public:
  StoreError(const std::string& text, long reply_status, std::string reply_code = "")
      : std::runtime_error(text), status(reply_status), code(std::move(reply_code)) {}

  long status;       // 0 if there was no whole reply
  std::string code;  // S3's name for the error
};

// Whether other objects would fail too: the trouble is the store's, not one object's or file's.
bool is_outage(const std::exception& error);

struct StoreRequest {
  std::string url;                       // encoded, and with its parameters sorted
  std::optional<std::string_view> body;  // makes it a PUT
  std::vector<std::string> headers;
  std::optional<AwsSettings> signer;
};

// Returns the reply's body. Transient errors, such as a 503, are retried. Throws StoreError.
std::string ask_store(const StoreRequest& request, const IsCancelled& is_cancelled);

// From a store's XML. Each field is a short, plain word that is safe to quote, or else empty.
struct ErrorReply {
  explicit ErrorReply(std::string_view xml);

  std::string code;
  std::string region;
};

// One page of ListObjectsV2.
struct ListReply {
  // Throws std::runtime_error unless it is a whole one.
  explicit ListReply(std::string_view xml);

  std::vector<std::string> keys;
  bool is_truncated = false;
  std::string next_token;
};

}  // namespace profpack
