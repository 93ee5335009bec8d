// Prints its own heap profile.
#include <profpack/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void* volatile kept;

__attribute__((noinline)) static void keep_block(void) { kept = malloc(100 << 20); }

int main(void) {
  keep_block();
  profpack_buffer text;
  if (profpack_lookup("heap", 1, &text) != PROFPACK_OK) {
    fputs(profpack_last_error(), stderr);
    return 1;
  }
  fwrite(text.data, 1, text.size, stdout);
  return 0;
}
