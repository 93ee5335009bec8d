#include "agent/net/libcurl.h"

#include <dlfcn.h>

#include <stdexcept>

namespace profpack {

void* Libcurl::Symbol::address() const {
  void* library = dlopen("libcurl.so.4", RTLD_NOW);
  if (library == nullptr) library = dlopen("libcurl-gnutls.so.4", RTLD_NOW);
  if (void* found = library != nullptr ? dlsym(library, name) : nullptr) return found;
  throw std::runtime_error{
      "a URL needs libcurl 7.66 or later; install the package libcurl4, or libcurl"};
}

const Libcurl& libcurl() {
  static const Libcurl loaded;
  static const CURLcode started = loaded.global_init(CURL_GLOBAL_DEFAULT);
  if (started == CURLE_OK) return loaded;
  throw std::runtime_error{"libcurl cannot start; check that curl itself works here"};
}

}  // namespace profpack
