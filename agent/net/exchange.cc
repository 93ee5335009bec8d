#include "agent/net/exchange.h"

#include "agent/bundle/bundle.h"
#include "agent/net/system_certificates.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr int kPollMs = 20;

}  // namespace

Connections new_connections() { return own(libcurl().multi_init(), libcurl().multi_cleanup); }

Exchange::Exchange(const Connections& connections, const std::string& url, std::size_t most_bytes,
                   const std::optional<std::string>& ca_file)
    : connections_(connections.get()), most_bytes_(most_bytes) {
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_USERAGENT, std::string{"profpack/"}.append(profpack_version()).c_str());
  set(CURLOPT_CONNECTTIMEOUT_MS, long{kConnectLimit / 1ms});
  set(CURLOPT_ERRORBUFFER, error_.data());
  if (const auto authorities = ca_file ? ca_file : system_certificates()) {
    set(CURLOPT_CAINFO, authorities->c_str());
    curl_.easy_setopt(easy_.get(), CURLOPT_CAPATH, nullptr);  // not every TLS library has one
  }
  set(CURLOPT_WRITEFUNCTION, &receive);
  set(CURLOPT_WRITEDATA, this);
  curl_.multi_add_handle(connections_, easy_.get());
}

Exchange::~Exchange() { curl_.multi_remove_handle(connections_, easy_.get()); }

bool Exchange::step() {
  if (result_ != CURLE_OK) return false;
  int running = 0;
  if (curl_.multi_perform(connections_, &running) == CURLM_OK && running > 0) {
    curl_.multi_poll(connections_, nullptr, 0, kPollMs, nullptr);
    return true;
  }
  int queued = 0;
  const CURLMsg* end = curl_.multi_info_read(connections_, &queued);
  result_ = end != nullptr ? end->data.result : CURLE_OUT_OF_MEMORY;
  return false;
}

std::string Exchange::error() const {
  return printable(error_.front() != '\0' ? error_.data() : curl_.easy_strerror(result_));
}

std::size_t Exchange::receive(char* bytes, std::size_t /*one*/, std::size_t size,
                              void* self) noexcept {
  Exchange& exchange = *static_cast<Exchange*>(self);
  if (exchange.body_.size() + size > exchange.most_bytes_) return 0;
  try {
    exchange.body_.append(bytes, size);
    return size;
  } catch (const std::exception&) {
    return 0;
  }
}

}  // namespace profpack
