#include "agent/store/store_request.h"

#include <fmt/format.h>
#include <strings.h>

#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "agent/formats/read_limits.h"
#include "agent/net/exchange.h"
#include "agent/store/signature.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr int kTries = 4;
constexpr Duration kFirstPause = 400ms;
constexpr Duration kStallLimit = 20s;
constexpr long kStalledBytesPerSecond = 100;

// Connections from a shared pool, so that many small requests need few TLS handshakes.
class BorrowedConnections {
 public:
  BorrowedConnections() {
    const std::scoped_lock lock{pool().mutex};
    if (pool().idle.empty()) return;
    connections_ = std::move(pool().idle.back());
    pool().idle.pop_back();
  }
  BorrowedConnections(const BorrowedConnections&) = delete;
  BorrowedConnections& operator=(const BorrowedConnections&) = delete;
  ~BorrowedConnections() {
    const std::scoped_lock lock{pool().mutex};
    pool().idle.push_back(std::move(connections_));
  }

  [[nodiscard]] const Connections& get() const { return connections_; }

 private:
  struct Pool {
    std::mutex mutex;
    std::vector<Connections> idle;
  };
  // Never destroyed, since the TLS library may be gone by then.
  static Pool& pool() {
    static auto* const shared = new Pool;
    return *shared;
  }

  Connections connections_ = new_connections();
};

std::size_t send_part(char* to, std::size_t /*one*/, std::size_t room, void* rest) noexcept {
  auto& left = *static_cast<std::string_view*>(rest);
  const std::size_t count = left.copy(to, room);
  left.remove_prefix(count);
  return count;
}

std::size_t look_for_etag(char* line, std::size_t /*one*/, std::size_t size, void* found) noexcept {
  constexpr std::string_view kName = "etag:";
  if (size > kName.size() && strncasecmp(line, kName.data(), kName.size()) == 0) {
    *static_cast<bool*>(found) = true;
  }
  return size;
}

// Only the code is quoted: the rest of an error repeats the request, with its key and signature.
StoreError refusal(long status, std::string_view body, bool is_signed) {
  static const std::map<std::string_view, std::string_view> kRemedies{
      {"NoSuchBucket", "create the bucket, or check its name"},
      {"NoSuchKey", "check the key"},
      {"InvalidAccessKeyId", "check the credentials and the endpoint"},
      {"SignatureDoesNotMatch", "check the secret key"},
      {"ExpiredToken", "renew the credentials"},
      {"RequestTimeTooSkewed", "set this host's clock"}};
  const auto [code, region] = ErrorReply{body};
  std::string remedy = "see the store's log, or try later";
  if (!is_signed && status < 500) {
    remedy = "the link may have expired; ask for a new one";
  } else if (const auto known = kRemedies.find(code); known != kRemedies.end()) {
    remedy = known->second;
  } else if (status / 100 == 3 || code == "AuthorizationHeaderMalformed") {
    remedy = "set AWS_REGION to the bucket's region " + region;
  } else if (status == 403) {
    remedy =
        "allow these credentials s3:PutObject to upload, s3:ListBucket and s3:GetObject to read";
  }
  return {fmt::format("the store answered {}; {}", trimmed(fmt::format("{} {}", status, code)),
                      trimmed(remedy)),
          status, code};
}

StoreError breakdown(const Exchange& exchange) {
  switch (exchange.result()) {
    case CURLE_WRITE_ERROR: return {"it is over the limit of 1 GiB; unpack it yourself", 413};
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return {exchange.error() + "; name the certificate of its authority in AWS_CA_BUNDLE", 400};
    default: return {exchange.error() + "; check that the store is up, and its address", 0};
  }
}

bool may_pass(const StoreError& error) {
  const long status = error.status;
  return status == 0 || status == 408 || status == 409 || status == 429 ||
         (status >= 500 && status != 501) || error.code == "RequestTimeout";
}

std::string ask_once(const StoreRequest& request, const IsCancelled& is_cancelled) {
  const Libcurl& curl = libcurl();
  std::unique_ptr<curl_slist, decltype(curl.slist_free_all)> headers{nullptr, curl.slist_free_all};
  for (const std::string& line : headers_to_send(request, std::chrono::system_clock::now())) {
    headers = own(curl.slist_append(headers.release(), line.c_str()), curl.slist_free_all);
  }
  std::string_view unsent = request.body.value_or("");
  bool has_etag = false;
  const BorrowedConnections connections;
  Exchange exchange{connections.get(), request.url, kArchiveBytes.left(),
                    request.signer ? request.signer->certificates : link_certificates()};
  exchange.set(CURLOPT_HTTPHEADER, headers.get());
  exchange.set(CURLOPT_PATH_AS_IS, 1L);
  exchange.set(CURLOPT_LOW_SPEED_LIMIT, kStalledBytesPerSecond);
  exchange.set(CURLOPT_LOW_SPEED_TIME, long{kStallLimit / 1s});
  if (request.body) {
    exchange.set(CURLOPT_UPLOAD, 1L);
    exchange.set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(unsent.size()));
    exchange.set(CURLOPT_READFUNCTION, &send_part);
    exchange.set(CURLOPT_READDATA, &unsent);
    exchange.set(CURLOPT_HEADERFUNCTION, &look_for_etag);
    exchange.set(CURLOPT_HEADERDATA, &has_etag);
  }
  while (exchange.step()) {
    if (is_cancelled()) throw StoreError{"it was cancelled; try again", 0};
  }
  std::string body = exchange.take_body();
  if (exchange.status() >= 300) throw refusal(exchange.status(), body, request.signer.has_value());
  if (exchange.result() != CURLE_OK) throw breakdown(exchange);
  // A proxy's sign-in page has status 200 too. Taken for success, it would cost the only copy.
  if (request.body && request.signer && !has_etag) {
    throw StoreError{
        "the reply has no ETag, so it is not a store's; check the endpoint and any proxy",
        exchange.status()};
  }
  return body;
}

}  // namespace

bool is_outage(const std::exception& error) {
  const auto* refusal = dynamic_cast<const StoreError*>(&error);
  return refusal != nullptr && refusal->status != 413 && refusal->code != "EntityTooLarge" &&
         refusal->code != "NoSuchKey";
}

std::string ask_store(const StoreRequest& request, const IsCancelled& is_cancelled) {
  std::random_device random;
  for (int tries = 1;; ++tries) {
    const auto start = Clock::now();
    try {
      return ask_once(request, is_cancelled);
    } catch (const StoreError& error) {
      // An attempt that timed out is not repeated.
      const bool was_slow = Clock::now() - start >= Exchange::kConnectLimit;
      if (tries == kTries || was_slow || !may_pass(error)) throw;
      // Jitter, so that the hosts of a fleet do not all retry at once.
      const double share = std::uniform_real_distribution{0.5, 1.0}(random);
      for (const auto end = Clock::now() + share * kFirstPause * (1 << (tries - 1));
           Clock::now() < end; std::this_thread::sleep_for(10ms)) {
        if (is_cancelled()) throw;
      }
    }
  }
}

}  // namespace profpack
