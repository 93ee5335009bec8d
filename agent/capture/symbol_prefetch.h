#pragma once

#include <memory>
#include <stop_token>

#include "agent/capture/request.h"
#include "collectors/feed/session.h"
#include "collectors/symbols/symbol_cache.h"

namespace profpack {

// Reading symbols takes far longer than all else that follows a cancel. So, for as long as this
// lives, a thread fills the cache with what the request's profiles will need. Nobody waits for it.
class SymbolPrefetch {
 public:
  // Sets `request.on_event`, to learn which frames are sampled.
  SymbolPrefetch(std::shared_ptr<Session> session, std::shared_ptr<SymbolCache> symbols,
                 Request& request);
  SymbolPrefetch(const SymbolPrefetch&) = delete;
  SymbolPrefetch& operator=(const SymbolPrefetch&) = delete;
  ~SymbolPrefetch() { stop_.request_stop(); }

 private:
  std::stop_source stop_;
};

// The light form: after `delay`, starts to read only what nearly every stack needs. That is libc,
// whose debug file takes as long to unpack as the rest of a capture, and perhaps the kernel.
void prefetch_common_symbols(std::shared_ptr<Session> session, std::shared_ptr<SymbolCache> symbols,
                             Duration delay, bool with_kernel);

}  // namespace profpack
