#include "agent.h"

#include <sys/socket.h>

#include <array>

#include "collectors/base/text.h"
#include "collectors/linux/process.h"

namespace profpack::test {

Reply::Reply(const std::string& raw) {
  const std::size_t end = raw.find("\r\n\r\n");
  if (end == std::string::npos) return;
  body = raw.substr(end + 4);
  std::string_view head = std::string_view{raw}.substr(0, end);
  status = parse_number<int>(take_word(head, "\r\n").substr(9, 3)).value_or(0);
  while (!head.empty()) {
    const std::string line{take_word(head, "\r\n")};
    headers[line.substr(0, line.find(':'))] = line.substr(line.find(':') + 2);
  }
}

Arguments with_messages(const Arguments& command) {
  return Arguments{"sh", "-c", "exec \"$@\" 2>&1", "sh"} + command;
}

Agent::Agent(const Arguments& options, const Confinement& confinement)
    : Child(with_messages(Arguments{profpack(), "serve", "--socket", "agent.sock"} + options),
            confinement) {
  const std::string said = read_until("listening on agent.sock\n");
  if (const std::size_t at = said.find("http://"); at != std::string::npos) {
    url = said.substr(at, said.find('\n', at) - at);
  }
}

Arguments curl_over_socket(const std::string& path, const Arguments& options) {
  return Arguments{"curl",
                   "-qsi",
                   "--noproxy",
                   "*",
                   "--unix-socket",
                   "agent.sock",
                   "http://localhost" + path} +
         options;
}

Reply get(const std::string& path, const Arguments& options, const Confinement& caller) {
  return Reply{run(curl_over_socket(path, options), caller).out};
}

Reply get_url(const std::string& url, const Arguments& options) {
  return Reply{run(Arguments{"curl", "-qsi", "--noproxy", "*", url} + options).out};
}

UniqueFd send_raw(const std::string& bytes) {
  UniqueFd connection = connect_to("agent.sock");
  if (!connection) throw std::runtime_error{"the agent does not answer"};
  const timeval patience{.tv_sec = 60};
  setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  send(connection.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return connection;
}

Reply read_reply(const UniqueFd& connection) {
  std::string raw;
  std::array<char, 65'536> buffer;
  for (ssize_t count = 0; (count = read(connection.get(), buffer.data(), buffer.size())) > 0;) {
    raw.append(buffer.data(), count);
  }
  return Reply{raw};
}

std::string request_for(const std::string& path) {
  return "GET " + path + " HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
}

double metric(const std::string& name) {
  const std::string text = read_reply(send_raw(request_for("/metrics"))).body;
  const std::size_t at = text.find("\nprofpack_" + name + " ");
  return at == std::string::npos ? 0 : std::stod(text.substr(at + name.size() + 11));
}

Footprint footprint_of(const Child& agent) {
  const auto process = Process::open(agent.pid());
  const std::string status = read_file_at(process->folder(), "status").value_or("");
  return {process->threads().size(), list_numbers_at(process->folder(), "fd").size(),
          std::stod(status.substr(status.find("VmRSS:") + 6)) / 1024};
}

}  // namespace profpack::test
