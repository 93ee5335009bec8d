/* Usage: faults-c KIND. As faults.cc, for a program with no C++ runtime. */
#undef NDEBUG
#include <assert.h>
#include <string.h>

struct order {
  long id;
  int amount;
};

struct order* volatile last_order;
volatile int depth;

static inline void set_amount(struct order* order, int amount) {
  order->amount = amount; /* crashes: null_write */
}

__attribute__((noinline)) void null_write(void) { set_amount(last_order, depth); }

__attribute__((noinline)) void assertion(void) {
  assert(last_order != NULL); /* crashes: assertion */
}

__attribute__((noinline)) void parse_list(void);

__attribute__((noinline)) void parse_value(void) {
  if (++depth > 0) parse_list();
  --depth;
}

void parse_list(void) {
  if (++depth > 0) parse_value();
  --depth;
}

int main(int count, char** arguments) {
  if (count < 2) return 2;
  if (strcmp(arguments[1], "null_write") == 0) null_write();
  if (strcmp(arguments[1], "assertion") == 0) assertion();
  if (strcmp(arguments[1], "overflow") == 0) parse_value();
  return 1;
}
