// Commits the fault that its argument names, so that tests/sanitize can see a report arrive.
#include <climits>
#include <memory>
#include <string_view>
#include <thread>

// NOLINTBEGIN(clang-analyzer-*)
int main(int argc, char** argv) {
  const std::string_view fault = argv[argc - 1];
  volatile int number = INT_MAX;
  if (fault == "overflow") number = number + 1;
  if (fault == "use-after-free") {
    // NOLINTNEXTLINE(*-dangling-gsl): it is the fault
    const int* volatile freed = std::make_unique<int>().get();
    number = *freed;
  }
  if (fault == "race") {
    const std::jthread other{[&] { number = 1; }};
    number = 2;
  }
}
// NOLINTEND(clang-analyzer-*)
