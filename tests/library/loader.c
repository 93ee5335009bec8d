/* Loads the library late, as an interpreter does, and prints what three calls say. */
#include <dlfcn.h>
#include <profpack/profpack.h>
#include <stdio.h>

#define FIND(name) ((__typeof__(&(name)))dlsym(library, #name))

int main(int argc, char** argv) {
  void* library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (library == NULL) return 1;
  profpack_buffer result;
  printf("rates %d\n", FIND(profpack_set_profiling)(1));
  printf("block %d\n", FIND(profpack_lookup)("block", 0, &result));
  printf("goroutine %d\n", FIND(profpack_lookup)("goroutine", 1, &result));
  return dlclose(library);
}
