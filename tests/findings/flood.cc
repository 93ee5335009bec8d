// flood SOCKET REQUEST: sends the request over many connections, for as long as replies come.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <string_view>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  sockaddr_un address{AF_UNIX};
  std::string_view{arguments[1]}.copy(address.sun_path, sizeof address.sun_path - 1);
  const std::string_view request{arguments[2]};
  std::array<int, 100> connections;
  for (int& fd : connections) {
    fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return 1;
  }
  for (std::array<char, 65'536> reply;;) {
    for (const int fd : connections) {
      if (write(fd, request.data(), request.size()) <= 0) return 1;
    }
    for (const int fd : connections) {
      if (read(fd, reply.data(), reply.size()) <= 0) return 1;
    }
  }
}
