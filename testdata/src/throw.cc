// Templates in COMDAT groups, cold parts and exceptions. Built twice, once with -DMAIN.
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>

template <class T> __attribute__((noinline)) T checked(T v) {
  if (v < 0) throw std::range_error("negative " + std::to_string(v));
  return v;
}

int count_words(int n);

#ifdef MAIN
int main(int argc, char **) {
  try {
    std::printf("%d\n", checked(count_words(argc + 2)));
    count_words(-argc);
  } catch (const std::exception &e) {
    std::puts(e.what());
  }
}
#else
int count_words(int n) {
  std::map<std::string, int> words;
  for (int i = checked(n); i > 0; i--) words[std::to_string(i)]++;
  return words.size();
}

int never_called(int n) { return checked<long>(n) + 1; }
#endif
