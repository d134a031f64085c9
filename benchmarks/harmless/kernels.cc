// Small hot loops, of the kinds whose time depends on where they lie. An edit defines PADDING, the
// size of a function that never runs, and so moves them all.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <unistd.h>
#include <unordered_map>
#include <vector>

#define TEXT(x) #x
#define SKIP(bytes) asm(".text; .p2align 6; .skip " TEXT(bytes))
#define KERNEL __attribute__((noinline)) static uint64_t

static std::vector<uint32_t> numbers(30000), spare(30000);
static std::string text(100000, 'a');
static uint32_t bins[256];

SKIP(PADDING);

KERNEL empty_loop() {
  for (int i = 0; i < 200000; i++) asm volatile("");
  return 0;
}
KERNEL sum() {
  uint64_t total = 0;
  for (char each : text) total += each;
  return total;
}
KERNEL find_byte() {
  const char *at = text.c_str();
  while (*at > '\n') at++;
  return at - text.c_str();
}
KERNEL count_spaces() {
  uint64_t spaces = 0;
  for (char each : text)
    if (each == ' ') { spaces++; asm volatile(""); }
  return spaces;
}
KERNEL hash() {
  uint64_t state = 14695981039346656037u;
  for (char each : text) state = (state ^ each) * 1099511628211u;
  return state;
}
KERNEL histogram() {
  for (uint32_t each : numbers) bins[each >> 24]++;
  return bins[0];
}
KERNEL filter() {
  size_t kept = 0;
  for (uint32_t each : numbers)
    if (each < 1u << 31) spare[kept++] = each;
  return kept;
}
KERNEL tiny(uint64_t n) { return 3 * n + 1; }
KERNEL calls() {
  uint64_t state = 0;
  for (int i = 0; i < 50000; i++) state = tiny(state);
  return state;
}
KERNEL interpret() {
  uint64_t a = 1, b = 2;
  for (char each : text) switch (each & 7) {
    case 0: a += b; break;
    case 1: b ^= a; break;
    case 2: a <<= 1; break;
    case 3: b -= 3; break;
    case 4: a *= 5; break;
    default: b += a >> 3;
    }
  return a + b;
}
KERNEL sort() {
  std::vector<uint32_t> copy(numbers.begin(), numbers.begin() + 3000);
  std::sort(copy.begin(), copy.end());
  return copy[7];
}
KERNEL tree() {
  std::map<uint32_t, int> seen;
  for (int i = 0; i < 2000; i++) seen[numbers[i]]++;
  return seen.size();
}
KERNEL words() {
  std::unordered_map<std::string, int> seen;
  for (int i = 0; i < 2000; i++) seen[std::to_string(numbers[i] % 500)]++;
  return seen.size();
}
KERNEL large_block() { return std::vector<char>(4 << 20)[numbers[0] % 100]; }
KERNEL system_calls() {
  uint64_t total = 0;
  for (int i = 0; i < 300; i++) total += getppid();
  return total;
}

uint64_t (*prepare(const char *name))() {
  uint32_t state = 1;
  for (uint32_t &each : numbers) each = state = state * 1664525 + 1013904223;
  for (size_t i = 0; i < text.size(); i++) text[i] = i % 7 ? 'a' + i % 5 : ' ';
#define NAMED(kernel) {#kernel, kernel}
  return std::map<std::string, uint64_t (*)()>{
      NAMED(empty_loop), NAMED(sum), NAMED(find_byte), NAMED(count_spaces), NAMED(hash),
      NAMED(histogram), NAMED(filter), NAMED(calls), NAMED(interpret), NAMED(sort), NAMED(tree),
      NAMED(words), NAMED(large_block), NAMED(system_calls)}.at(name);
}
