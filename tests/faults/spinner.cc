// A library that runs on whatever becomes of its file, as long as its code is left alone.
extern "C" [[gnu::noinline]] void spin_in_library() {
  for (long round = 0; round < 100'000; ++round) asm volatile("");
}
