#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <stop_token>
#include <string>

#include "agent/server/http.h"
#include "agent/server/reply_room.h"
#include "collectors/base/clock.h"

namespace profpack {

// The requests that are reading a target. It limits their number, so that no caller can crowd
// out the others, and lets a caller cancel its own by name. Thread-safe.
class CaptureSlots {
  struct Entry {
    std::optional<uid_t> user;
    std::string address;
    std::string id;
    std::stop_source cancel;
    Clock::time_point turn_ends;
  };

 public:
  class Slot {
   public:
    // `id` may be empty. Throws HttpError at a limit, or if the caller is using that id.
    Slot(CaptureSlots& slots, const Caller& caller, std::string id, std::stop_token outside);
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;
    ~Slot();

    [[nodiscard]] std::stop_token token() const { return entry_->cancel.get_token(); }

    // Making a reply takes several times its size, so only a few of a caller's are made at once.
    // Throws HttpError if by then there is no room for it, or if it is cancelled while it waits.
    void await_turn() const { take_turn(token()); }
    // The same after a window. It ignores a cancel, since the reply is still due.
    void await_closing_turn() const { take_turn({}); }
    // Gives up the turn before a window. Otherwise the turn ends with the slot.
    void end_turn() const;

   private:
    void take_turn(const std::stop_token& cancel) const;

    CaptureSlots& slots_;
    Caller caller_;
    std::list<Entry>::iterator entry_;
    std::stop_callback<std::function<void()>> link_;
  };

  // A capture is refused while `replies` is full.
  explicit CaptureSlots(const ReplyRoom& replies) : replies_(replies) {}

  // False if the caller has no capture with that id.
  bool cancel(const Caller& caller, const std::string& id);

  [[nodiscard]] std::size_t in_use() const;

 private:
  std::list<Entry>::iterator take(const Caller& caller, std::string id);

  const ReplyRoom& replies_;
  mutable std::mutex mutex_;
  std::condition_variable_any has_ended_;
  std::list<Entry> entries_;
};

}  // namespace profpack
