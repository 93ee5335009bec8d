// Atomic operations on plain integers: the region's structures stay copyable for the agent.
#pragma once

#include <atomic>
#include <type_traits>

namespace profpack::probe {

template <typename T>
T load(const T& word) {
  return std::atomic_ref{const_cast<T&>(word)}.load(std::memory_order_acquire);
}

template <typename T>
void store(T& word, std::type_identity_t<T> value) {
  std::atomic_ref{word}.store(value, std::memory_order_release);
}

// Returns the value before.
template <typename T>
T add(T& word, std::type_identity_t<T> amount) {
  return std::atomic_ref{word}.fetch_add(amount, std::memory_order_relaxed);
}

template <typename T>
void subtract(T& word, std::type_identity_t<T> amount) {
  std::atomic_ref{word}.fetch_sub(amount, std::memory_order_relaxed);
}

// On failure, `expected` becomes the word's value.
template <typename T>
bool replace(T& word, T& expected, std::type_identity_t<T> desired) {
  return std::atomic_ref{word}.compare_exchange_strong(expected, desired);
}

// Sets the word if it is zero. False if it was not.
template <typename T>
bool claim(T& word, std::type_identity_t<T> value) {
  T vacant{};
  return load(word) == vacant && replace(word, vacant, value);
}

// Puts `node` at the front of a list that never shrinks. `link` is the node's pointer to the next.
template <typename T>
void push_front(T& head, T& link, std::type_identity_t<T> node) {
  link = load(head);
  while (!replace(head, link, node)) {
  }
}

}  // namespace profpack::probe
