// Containers of local types, whose members get no linker names, beside functions of the program
// that are named like the runtime's.
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <memory>
#include <vector>

namespace {

struct Order {
  std::array<char, 4096> bytes;
};
struct Session {
  std::array<char, 8192> bytes;
};

std::list<Order> orders;
std::vector<std::shared_ptr<Session>> sessions;
void* volatile kept;

struct Ledger {
  [[gnu::always_inline]] static void allocate() { kept = std::malloc(4 << 20); }
};

}  // namespace

namespace core {

[[gnu::noinline]] void remember_order() { orders.emplace_back(); }

}  // namespace core

[[gnu::noinline]] void open_session() { sessions.push_back(std::make_shared<Session>()); }
[[gnu::noinline]] void open_ledger() { Ledger::allocate(); }

int main() {
  for (int count = 0; count < 4000; ++count) core::remember_order();
  for (int count = 0; count < 1000; ++count) open_session();
  open_ledger();
  std::puts("ready");
  std::fflush(stdout);
  pause();
}
