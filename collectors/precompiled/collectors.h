// The libraries' headers that most files reach. They are compiled once, for a quicker build.
// Each file still includes what it uses: the linter reads it without this.
// gcc forgets the pragmas in what it precompiles, so it may warn falsely about char_traits.h.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>
