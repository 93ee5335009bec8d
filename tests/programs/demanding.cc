// Asks for what a profiler's presence might take away. The argument says what.
#include <sys/mman.h>
#include <unistd.h>

#include "target.h"

KNOWN void allocate_much() {
  for (int size = 1; size <= 20'000; ++size) keep(malloc(16 + size % 64));
}

int main(int /*argc*/, char** argv) {
  const std::string what = argv[1];
  if (what == "mlockall") EXPECT(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
  allocate_much();
  if (what == "crash") *keep<volatile int*>(nullptr) = 1;
  if (what == "user") tell("user", geteuid());
  if (what == "mlockall") await_command();
  burn_ms(what == "work" ? 30 : 0);
}
