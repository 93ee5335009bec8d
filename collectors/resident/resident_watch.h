#pragma once

#include <future>

#include "collectors/feed/session.h"
#include "collectors/feed/sources.h"
#include "collectors/resident/resident_ledger.h"

namespace profpack {

// Fills a ledger from one session until `end`. Page tables are read on a thread of its own, so a
// read that hangs costs no samples. It never waits for long.
class ResidentWatch {
 public:
  enum class Span : bool { kWindow, kAllDay };

  // Throws Unavailable.
  ResidentWatch(std::shared_ptr<Session> session, std::shared_ptr<ResidentLedger> ledger, Span span,
                bool starts_at_exec, const std::stop_token& end);
  ResidentWatch(const ResidentWatch&) = delete;
  ResidentWatch& operator=(const ResidentWatch&) = delete;
  ~ResidentWatch();

  // After `end`: waits for the last look.
  void finish();

  // Up to this moment, or to `end`. Throws Unavailable.
  RawProfile read();

 private:
  std::shared_ptr<Session> session_;
  std::shared_ptr<ResidentLedger> ledger_;
  Wants wants_;
  std::stop_source end_;
  std::stop_callback<std::function<void()>> on_end_;
  std::shared_ptr<Subscription> faults_;
  Coverage coverage_;
  std::shared_future<void> looks_;
};

}  // namespace profpack
