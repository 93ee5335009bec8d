#include <stdlib.h>

void* library_block(size_t bytes) { return malloc(bytes + 5); }
