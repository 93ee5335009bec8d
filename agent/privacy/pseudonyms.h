#pragma once

#include <map>
#include <string>
#include <string_view>

namespace profpack {

// Stand-ins that are numbered in the order of first use: host-1, user-1, /home/user-1.
// A number, unlike a hash, cannot be matched against a list of likely names.
class Pseudonyms {
 public:
  void add_host(std::string_view name);
  // A URL's host may be called "redis" or "read", so one without a dot is replaced only in URLs.
  void add_host_of_url(std::string_view name);
  // Either may be empty.
  void add_user(std::string_view name, std::string_view home);

  // Learns the owners of the /home/NAME and /Users/NAME in this text.
  void add_homes_in(std::string_view text);

  // Learns the mail and IP addresses in this text, but for those that every host has.
  void add_addresses_in(std::string_view text);

  // Replaces whole words only: "al" is not in "malloc".
  std::string replace_in(std::string_view text);

 private:
  enum class Kind : std::uint8_t { kHost, kUser, kHome };
  struct Entry {
    Kind kind;
    std::string identity;  // what all spellings of one host or user share
    bool is_word;          // if not, it is replaced only where it is the whole text
    bool is_only_in_urls = false;
  };

  void add_in_any_case(std::string_view spelling, const Entry& entry);
  void add_mail_addresses_in(std::string_view text);
  void add(std::string spelling, const Entry& entry);
  [[nodiscard]] const std::pair<const std::string, Entry>* match_at(std::string_view text,
                                                                    std::size_t start) const;
  std::string stand_in_for(const Entry& entry);

  std::map<std::string, Entry, std::less<>> entries_;  // by spelling
  std::size_t longest_ = 0;
  std::map<std::string, std::size_t> host_numbers_;
  std::map<std::string, std::size_t> user_numbers_;
};

}  // namespace profpack
