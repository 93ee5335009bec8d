// agent/net: listening sockets and HTTP requests. An Exchange is one request through libcurl.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "agent/net/libcurl.h"
#include "collectors/base/clock.h"

namespace profpack {

// Keeps connections open from one exchange to the next. For one thread at a time.
using Connections = std::unique_ptr<CURLM, decltype(Libcurl::multi_cleanup)>;
Connections new_connections();

class Exchange {
 public:
  static constexpr Duration kConnectLimit = 10s;

  // A reply of more than `most_bytes` ends in CURLE_WRITE_ERROR.
  Exchange(const Connections& connections, const std::string& url, std::size_t most_bytes,
           const std::optional<std::string>& ca_file);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  // Sets a libcurl option. If that fails, so does the exchange.
  template <typename Value>
  void set(CURLoption option, Value value) {
    if (result_ == CURLE_OK) result_ = curl_.easy_setopt(easy_.get(), option, value);
  }

  template <typename Value>
  [[nodiscard]] Value info(CURLINFO which) const {
    Value value{};
    curl_.easy_getinfo(easy_.get(), which, &value);
    return value;
  }

  // Makes progress for a few milliseconds at most. False once the exchange has ended.
  bool step();

  [[nodiscard]] CURLcode result() const { return result_; }
  [[nodiscard]] std::string error() const;
  [[nodiscard]] long status() const { return info<long>(CURLINFO_RESPONSE_CODE); }
  std::string take_body() { return std::move(body_); }

 private:
  static std::size_t receive(char* bytes, std::size_t one, std::size_t size, void* self) noexcept;

  const Libcurl& curl_ = libcurl();
  CURLM* connections_;
  std::size_t most_bytes_;
  std::string body_;
  CURLcode result_ = CURLE_OK;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURL, decltype(Libcurl::easy_cleanup)> easy_ =
      own(curl_.easy_init(), curl_.easy_cleanup);
};

}  // namespace profpack
