#pragma once

#include <curl/curl.h>

#include <memory>

namespace profpack {

// Loaded on first use. Linking it would bring 27 more libraries into every run of profpack.
struct Libcurl {
  // Converts to the library's function of that name. Throws std::runtime_error if there is none.
  struct Symbol {
    const char* name;
    [[nodiscard]] void* address() const;
    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address());
    }
  };

  decltype(&curl_easy_cleanup) easy_cleanup = Symbol{"curl_easy_cleanup"};
  decltype(&curl_easy_getinfo) easy_getinfo = Symbol{"curl_easy_getinfo"};
  decltype(&curl_easy_init) easy_init = Symbol{"curl_easy_init"};
  decltype(&curl_easy_setopt) easy_setopt = Symbol{"curl_easy_setopt"};
  decltype(&curl_easy_strerror) easy_strerror = Symbol{"curl_easy_strerror"};
  decltype(&curl_free) free = Symbol{"curl_free"};
  decltype(&curl_global_init) global_init = Symbol{"curl_global_init"};
  decltype(&curl_multi_add_handle) multi_add_handle = Symbol{"curl_multi_add_handle"};
  decltype(&curl_multi_cleanup) multi_cleanup = Symbol{"curl_multi_cleanup"};
  decltype(&curl_multi_info_read) multi_info_read = Symbol{"curl_multi_info_read"};
  decltype(&curl_multi_init) multi_init = Symbol{"curl_multi_init"};
  decltype(&curl_multi_perform) multi_perform = Symbol{"curl_multi_perform"};
  decltype(&curl_multi_poll) multi_poll = Symbol{"curl_multi_poll"};
  decltype(&curl_multi_remove_handle) multi_remove_handle = Symbol{"curl_multi_remove_handle"};
  decltype(&curl_slist_append) slist_append = Symbol{"curl_slist_append"};
  decltype(&curl_slist_free_all) slist_free_all = Symbol{"curl_slist_free_all"};
  decltype(&curl_url) url = Symbol{"curl_url"};
  decltype(&curl_url_cleanup) url_cleanup = Symbol{"curl_url_cleanup"};
  decltype(&curl_url_get) url_get = Symbol{"curl_url_get"};
  decltype(&curl_url_set) url_set = Symbol{"curl_url_set"};
};

// Throws std::runtime_error if the library is not installed.
const Libcurl& libcurl();

template <typename Handle, typename Release>
std::unique_ptr<Handle, Release> own(Handle* handle, Release release) {
  if (handle == nullptr) throw std::bad_alloc{};
  return {handle, release};
}

}  // namespace profpack
