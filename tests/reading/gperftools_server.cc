// Speaks gperftools' remote protocol on loopback, with the real library behind it.
// With the argument "get-only", its symbol route refuses POST, as Go's does since 1.22.
#include <dlfcn.h>
#include <gperftools/heap-profiler.h>
#include <gperftools/malloc_extension.h>
#include <gperftools/profiler.h>
#include <netinet/in.h>
#include <unistd.h>

#include <fstream>
#include <optional>
#include <sstream>

#include "target.h"

namespace shop {

[[gnu::noinline]] void fill_shelves() {
  for (int block = 0; block < 8; ++block) keep(std::malloc(4 << 20));
}

[[gnu::noinline]] void count_stock() { burn_ms(300); }

}  // namespace shop

namespace {

std::string cpu_profile() {
  EXPECT(ProfilerStart("server.prof") != 0);
  shop::count_stock();
  ProfilerStop();
  return (std::ostringstream{} << std::ifstream{"server.prof"}.rdbuf()).str();
}

std::string exact_heap_profile() {
  HeapProfilerStart("server");
  shop::fill_shelves();
  std::free(keep(std::malloc(1000)));  // NOLINT(*.Malloc)
  std::string text = GetHeapProfile();
  HeapProfilerStop();
  return text;
}

std::string names_of(const std::string& addresses) {
  if (addresses.empty()) return "num_symbols: 1\n";
  std::string names;
  std::istringstream words{addresses};
  for (std::string word; std::getline(words, word, '+');) {
    Dl_info found{};
    dladdr(reinterpret_cast<void*>(std::stoull(word, nullptr, 16)), &found);
    const std::string name = found.dli_sname != nullptr ? found.dli_sname : word;
    names += word + "\t" + (name == "main" ? "main--Shelf::operator--" : name) + "\n";
  }
  return names;
}

std::optional<std::string> answer(const std::string& path, const std::string& input) {
  std::string text;
  if (path == "/pprof/profile") return cpu_profile();
  if (path == "/pprof/heapprofile") return exact_heap_profile();
  if (path == "/pprof/symbol") return names_of(input);
  if (path == "/pprof/cmdline") return "shop\n--aisles=3\n";
  if (path == "/pprof/heap") MallocExtension::instance()->GetHeapSample(&text);
  if (path == "/pprof/growth") MallocExtension::instance()->GetHeapGrowthStacks(&text);
  return text.empty() ? std::nullopt : std::optional{text};
}

void serve(int connection, bool takes_post) {
  std::string request;
  const auto read_more = [&] {
    char byte = 0;
    EXPECT(read(connection, &byte, 1) == 1);
    request += byte;
  };
  while (!request.ends_with("\r\n\r\n")) read_more();
  const std::size_t head = request.size();
  const std::size_t length = request.find("Content-Length:");
  const std::size_t size = length < head ? std::stoul(request.substr(length + 15)) : 0;
  while (request.size() < head + size) read_more();

  std::string method;
  std::string path;
  std::string query;
  std::istringstream{request} >> method >> path;
  if (const std::size_t mark = path.find('?'); mark != std::string::npos) {
    query = path.substr(mark + 1);
    path.resize(mark);
  }
  const auto body = answer(path, method == "POST" ? request.substr(head) : query);
  std::string reply = body ? "HTTP/1.0 200 OK\r\n\r\n" + *body : "HTTP/1.0 404 Not Found\r\n\r\n";
  if (method == "POST" && !takes_post) reply = "HTTP/1.0 405 Method Not Allowed\r\n\r\n";
  EXPECT(write(connection, reply.data(), reply.size()) > 0);
  close(connection);
}

}  // namespace

int main(int argc, char** /*argv*/) try {
  // A thread that allocated before tcmalloc read its variable samples nothing for 16 MiB.
  for (int block = 0; block < 20; ++block)
    std::free(keep(std::malloc(1 << 20)));  // NOLINT(*.Malloc)
  shop::fill_shelves();
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT(bind(listener, reinterpret_cast<sockaddr*>(&address), size) == 0);
  EXPECT(listen(listener, 8) == 0);
  EXPECT(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size) == 0);
  tell("port", ntohs(address.sin_port));
  std::cout << "ready\n" << std::flush;
  while (true) serve(accept(listener, nullptr, nullptr), argc == 1);
} catch (const std::exception&) {
  return 1;
}
