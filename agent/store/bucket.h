// agent/store: S3-compatible object stores. A Bucket reads its credentials anew for each request,
// since they may have been rotated. It is thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "agent/store/store_request.h"

namespace profpack {

inline bool is_s3_url(std::string_view text) { return text.starts_with("s3://"); }

// Its methods throw std::runtime_error.
class Bucket {
 public:
  // s3://bucket/prefix. Throws BadInput.
  explicit Bucket(std::string_view url);

  [[nodiscard]] const std::string& prefix() const { return prefix_; }  // with no slash at its end
  [[nodiscard]] std::string url_of(std::string_view key) const;

  // An existing object is not replaced, so the key must include a hash of the bytes.
  void put(const std::string& key, std::string_view bytes, const IsCancelled& is_cancelled) const;
  [[nodiscard]] std::string get(const std::string& key) const;

  // Visits every key with this prefix, in order.
  void list(const std::string& start, const std::function<void(const std::string&)>& visit) const;

 private:
  [[nodiscard]] StoreRequest request_for(const std::string& key) const;

  std::string name_;
  std::string prefix_;
};

}  // namespace profpack
