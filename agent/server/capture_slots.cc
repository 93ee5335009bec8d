#include "agent/server/capture_slots.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "agent/server/server_limits.h"

namespace profpack {

CaptureSlots::Slot::Slot(CaptureSlots& slots, const Caller& caller, std::string id,
                         std::stop_token outside)
    : slots_(slots),
      caller_(caller),
      entry_(slots.take(caller, std::move(id))),
      link_(std::move(outside), [cancel = entry_->cancel] { cancel.request_stop(); }) {}

CaptureSlots::Slot::~Slot() {
  const std::scoped_lock lock{slots_.mutex_};
  slots_.entries_.erase(entry_);
  slots_.has_ended_.notify_all();
}

void CaptureSlots::Slot::end_turn() const {
  const std::scoped_lock lock{slots_.mutex_};
  entry_->turn_ends = {};
  slots_.has_ended_.notify_all();
}

void CaptureSlots::Slot::take_turn(const std::stop_token& cancel) const {
  std::unique_lock lock{slots_.mutex_};
  const auto is_ahead = [own = &*entry_](const Entry& entry) {
    return &entry != own && entry.user == own->user && entry.address == own->address &&
           entry.turn_ends > Clock::now();
  };
  const auto is_free = [&] {
    return std::cmp_less(std::ranges::count_if(slots_.entries_, is_ahead),
                         limits::kTurnsOfOneCaller);
  };
  while (!slots_.has_ended_.wait_for(lock, cancel, limits::kTurn / 10, is_free)) {
    if (cancel.stop_requested()) {
      throw HttpError{503, "cancelled while it waited for its turn; ask again"};
    }
  }
  entry_->turn_ends = Clock::now() + limits::kTurn;
  slots_.replies_.check(caller_);
}

std::list<CaptureSlots::Entry>::iterator CaptureSlots::take(const Caller& caller, std::string id) {
  replies_.check(caller);
  const std::scoped_lock lock{mutex_};
  const Fields retry{{"Retry-After", "1"}};
  const auto own =
      static_cast<std::size_t>(std::ranges::count(entries_, caller.user, &Entry::user));
  if (own >= limits::kCapturesOfOneCaller) {
    throw HttpError{
        429,
        fmt::format("you have {} captures running, which is the limit; wait for one to end", own),
        retry};
  }
  // Root always has room for its own share.
  if (entries_.size() >= limits::kCaptures && caller.user != 0) {
    throw HttpError{
        503,
        fmt::format("the agent has {} captures running, which is the limit; try again soon",
                    entries_.size()),
        retry};
  }
  const auto is_same = [&](const Entry& entry) {
    return entry.user == caller.user && entry.id == id;
  };
  if (!id.empty() && std::ranges::any_of(entries_, is_same)) {
    throw HttpError{409, "a capture with this id is running; choose another"};
  }
  return entries_.insert(entries_.end(), {caller.user, caller.address, std::move(id), {}});
}

bool CaptureSlots::cancel(const Caller& caller, const std::string& id) {
  const std::scoped_lock lock{mutex_};
  const auto entry = std::ranges::find_if(
      entries_, [&](const Entry& e) { return e.user == caller.user && e.id == id; });
  if (id.empty() || entry == entries_.end()) return false;
  entry->cancel.request_stop();
  return true;
}

std::size_t CaptureSlots::in_use() const {
  const std::scoped_lock lock{mutex_};
  return entries_.size();
}

}  // namespace profpack
