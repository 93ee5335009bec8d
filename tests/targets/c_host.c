/* A C program, with no operator new of its own, that loads a C++ plugin. */
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char** argv) {
  if (argc < 2 || dlsym(RTLD_DEFAULT, "_Znam") || dlsym(RTLD_DEFAULT, "mallocx")) return 1;
  void* plugin = dlopen(argv[1], RTLD_NOW);
  if (plugin == NULL) return 2;
  ((void (*)(void))dlsym(plugin, "run_plugin"))();
  return 0;
}
