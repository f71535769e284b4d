#include "probe.h"
#include <stdexcept>
extern "C" __attribute__((noinline)) int marker(int x) { if (getenv("SFABORT")) abort(); throw std::runtime_error("x"); }
int main() { try { marker(1); } catch (std::exception &) { return 0; } return 1; }
