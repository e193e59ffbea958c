// Checks each access of a launch for bounds, alignment and races, and can keep a list of them.
#include <cstdio>
#include <cstdlib>
#include <cstring>

struct Region { long long start, stop, written; };
struct Word { int writer, reader; };  // thread numbers from 1; -1 for several readers

static const Region* regions;
static int count, thread, shuffles;
static Word* words[256];
static double offered[32][4096];
static char fault[200], nowhere[16];
static long long *list, listed, room;

extern "C" void begin_launch(const Region* given, int n, long long* accesses, long long most) {
  regions = given, count = n, list = accesses, room = most, listed = fault[0] = 0;
  for (int i = 0; i < n; ++i)
    words[i] = given[i].written ? (Word*)calloc((given[i].stop - given[i].start) / 4 + 1, 8) : 0;
}

extern "C" const char* end_launch(long long* length) {
  for (int i = 0; i < count; ++i) free(words[i]);
  *length = listed;
  return fault;
}

extern "C" void begin_thread(long long number) { thread = number + 1, shuffles = 0; }

extern "C" double __shfl_down_sync(unsigned, double value, int step) {
  const int lane = (thread - 1) % 32, turn = shuffles++;
  offered[lane][turn] = value;
  return lane + step < 32 ? offered[lane + step][turn] : value;
}

static void* fail(const char* what, int line) {
  if (!fault[0]) snprintf(fault, sizeof fault, "%s, in thread %d on line %d", what, thread - 1, line);
  return nowhere;
}

extern "C" void* touch(long long base, long long address, int size, const int* stored, int line) {
  int i = 0;
  while (i < count && (base < regions[i].start || base >= regions[i].stop)) ++i;
  if (i == count || address < regions[i].start || address + size > regions[i].stop)
    return fail("an access out of bounds", line);
  if (address % size) return fail("a misaligned access", line);
  if (line < 0) return (void*)address;
  if (listed < room) {
    const long long entry[4] = {(thread - 1) / 32, line, address, size};
    memcpy(list + 4 * listed++, entry, sizeof entry);
  }
  for (int k = 0; words[i] && k < size / 4; ++k) {
    Word& word = words[i][(address - regions[i].start) / 4 + k];
    const bool foreign = word.writer && word.writer != thread;
    if (!stored) {
      if (foreign) fail("a race: a read of what another thread writes", line);
      word.reader = word.reader && word.reader != thread ? -1 : thread;
      continue;
    }
    if (word.reader && word.reader != thread) fail("a race: a write to what another thread reads", line);
    if (foreign && ((int*)address)[k] != stored[k]) fail("a race: two threads write one word", line);
    word.writer = thread;
  }
  return (void*)address;
}
