#include "collectors/in_target/probe/lock_debt.h"

#include <bit>

namespace profpack::probe::lock_debt {
namespace {

// Ticks of 256 ns in 42 bits wrap around harmlessly, and hold a debt of six days.
constexpr unsigned kTickShift = 8;
constexpr unsigned kTickBits = 42;
constexpr std::uint64_t kTickMask = (std::uint64_t{1} << kTickBits) - 1;
constexpr std::uint64_t kMaxWaiters = 0xfff;
constexpr std::uint64_t kTagMask = 0x3ff;

struct Account {
  std::uint64_t tick_sum : kTickBits;
  std::uint64_t waiters : 12;
  std::uint64_t tag : 10;  // more of the lock's hash, to tell apart locks that share a word

  [[nodiscard]] bool is_vacant() const { return waiters == 0 && tick_sum == 0; }
};

// Applies `change` to the lock's account, unless it returns false or the word is another lock's.
template <typename Change>
bool update(const void* lock, Change change) {
  const std::uint64_t hash = scatter(address_of(lock));
  const std::uint64_t tag = hash >> 40 & kTagMask;
  std::uint64_t& word = slot_for(process.lock_debts, hash);
  for (std::uint64_t before = load(word);;) {
    auto account = std::bit_cast<Account>(before);
    if ((account.tag != tag && !account.is_vacant()) || !change(account)) return false;
    account.tag = (account.is_vacant() ? 0 : tag) & kTagMask;
    if (replace(word, before, std::bit_cast<std::uint64_t>(account))) return true;
  }
}

// Returns the debt and resets it, and removes `leavers` waiters.
std::uint64_t settle(const void* lock, std::uint64_t now_ns, std::uint64_t leavers) {
  const std::uint64_t now = now_ns >> kTickShift;
  std::uint64_t ticks = 0;
  const bool is_settled = update(lock, [&](Account& account) {
    if (account.is_vacant() || account.waiters < leavers) return false;
    ticks = (account.waiters * now - account.tick_sum) & kTickMask;
    // Negative if another thread read the clock later but updated the word first.
    if (ticks > kTickMask / 2) ticks = 0;
    account.waiters = (account.waiters - leavers) & kMaxWaiters;
    account.tick_sum =
        (account.waiters == 0 ? 0 : account.tick_sum + ticks - leavers * now) & kTickMask;
    return true;
  });
  return is_settled ? ticks << kTickShift : 0;
}

}  // namespace

bool start_waiting(const void* lock, std::uint64_t now_ns) {
  return update(lock, [&](Account& account) {
    account.tick_sum = (account.tick_sum + (now_ns >> kTickShift)) & kTickMask;
    return account.waiters++ != kMaxWaiters;
  });
}

void stop_waiting(const void* lock, std::uint64_t now_ns) {
  update(lock, [&](Account& account) {
    account.tick_sum = (account.tick_sum - (now_ns >> kTickShift)) & kTickMask;
    return account.waiters-- != 0;
  });
}

std::uint64_t stop_and_collect(const void* lock, std::uint64_t now_ns) {
  return settle(lock, now_ns, 1);
}

std::uint64_t collect(const void* lock) {
  return may_exist(lock) ? settle(lock, monotonic_ns(), 0) : 0;
}

}  // namespace profpack::probe::lock_debt
