#pragma once

#include <optional>
#include <string>

#include "agent/store/bucket.h"

namespace profpack {

// Sends bundles to a bucket, or one bundle to a signed link. Thread-safe.
class Uploader {
 public:
  // s3://bucket/prefix, or an http:// or https:// link. Throws BadInput, which never quotes it.
  explicit Uploader(const std::string& url);

  [[nodiscard]] bool takes_one_bundle() const { return !bucket_; }
  // s3://bucket/prefix, however it was spelled. Empty for a link.
  [[nodiscard]] std::string place() const {
    return bucket_ ? bucket_->url_of(bucket_->prefix()) : "";
  }

  // Returns where it is now, in a form that is fit for a log. Sending it again stores no second
  // copy. Throws StoreError for the store's trouble, and std::runtime_error for the file's.
  [[nodiscard]] std::string send(const std::string& path, const IsCancelled& is_cancelled) const;

 private:
  std::optional<Bucket> bucket_;
  std::string link_;
};

}  // namespace profpack
