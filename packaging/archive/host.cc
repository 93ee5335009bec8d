// Fits the archive's libraries to a host that they were not built for. The program is made to need
// this library first. It is also the name service module "getent".
#include <curl/curl.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <grp.h>
#include <nss.h>
#include <pwd.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>

#include "agent/net/system_certificates.h"
#include "packaging/archive/layout.h"

namespace {

using profpack::archive::kHidden;

[[gnu::constructor]] void fit_to_host() {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view{*entry}.starts_with(kHidden)) *entry += kHidden.size();
  }
  // The host's nsswitch.conf names modules that were built for its own libc. These are built in.
  __nss_configure_lookup("hosts", "files dns");
  __nss_configure_lookup("services", "files");
  __nss_configure_lookup("passwd", "files getent");
  __nss_configure_lookup("group", "files getent");
}

// The host's getent knows the accounts that are in no file, such as those in LDAP.
template <typename Entry>
nss_status ask_getent(const char* database, const std::string& key, Entry* entry, char* buffer,
                      std::size_t size, int* error,
                      int (*parse)(FILE*, Entry*, char*, std::size_t, Entry**)) {
  const std::unique_ptr<FILE, int (*)(FILE*)> answer{
      fdopen(memfd_create("profpack-getent", MFD_CLOEXEC), "r"), &std::fclose};
  *error = ENOENT;
  if (!answer || key.starts_with('-')) return NSS_STATUS_NOTFOUND;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(answer.get()), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  const std::array<const char*, 4> arguments{"/usr/bin/getent", database, key.c_str()};
  std::array<char*, 1> no_variables{};
  pid_t getent = 0;
  if (posix_spawn(&getent, arguments[0], &actions, nullptr, const_cast<char**>(arguments.data()),
                  no_variables.data()) == 0) {
    TEMP_FAILURE_RETRY(waitpid(getent, nullptr, 0));
  }
  posix_spawn_file_actions_destroy(&actions);
  if (std::fseek(answer.get(), 0, SEEK_SET) != 0) return NSS_STATUS_UNAVAIL;
  *error = parse(answer.get(), entry, buffer, size, &entry);
  if (*error == ERANGE) return NSS_STATUS_TRYAGAIN;
  return *error == 0 ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
}

}  // namespace

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming, cert-dcl*): glibc looks for these names
extern "C" {

nss_status _nss_getent_getpwnam_r(const char* name, passwd* user, char* buffer, std::size_t size,
                                  int* error) {
  return ask_getent("passwd", name, user, buffer, size, error, &fgetpwent_r);
}

nss_status _nss_getent_getpwuid_r(uid_t id, passwd* user, char* buffer, std::size_t size,
                                  int* error) {
  return ask_getent("passwd", std::to_string(id), user, buffer, size, error, &fgetpwent_r);
}

nss_status _nss_getent_getgrnam_r(const char* name, group* found, char* buffer, std::size_t size,
                                  int* error) {
  return ask_getent("group", name, found, buffer, size, error, &fgetgrent_r);
}
// NOLINTEND(*-reserved-identifier, *-identifier-naming, cert-dcl*)

// Only libdebuginfod comes here. It has no option for the host's certificate authorities.
CURL* curl_easy_init() {
  void* library = dlopen("libcurl-gnutls.so.4", RTLD_NOW);
  CURL* easy = reinterpret_cast<decltype(&curl_easy_init)>(dlsym(library, "curl_easy_init"))();
  if (const auto authorities = profpack::system_certificates(); authorities && easy != nullptr) {
    const auto set =
        reinterpret_cast<decltype(&curl_easy_setopt)>(dlsym(library, "curl_easy_setopt"));
    set(easy, CURLOPT_CAINFO, authorities->c_str());
    set(easy, CURLOPT_CAPATH, nullptr);
  }
  return easy;
}
}
