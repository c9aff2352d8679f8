/* A heap for kernels' arrays and scratch, which keeps freed memory for the next step, up to a limit.

   Memory from the system costs a page fault for every page, which for a large elementwise op is more than the
   arithmetic. Blocks are cut from large mappings by nearly the best fit, and freed neighbours are joined, so arrays of
   any size reuse each other's memory. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define UNCHECKED __attribute__((no_sanitize_address))
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#define UNCHECKED
#endif

#define LEAST_BLOCK 1024                  /* malloc is quicker for less, and keeps such memory anyway. */
#define MAPPING_BYTES ((size_t)256 << 20) /* Only what is touched takes memory. */
#define HUGE_PAGE ((size_t)2 << 20)
#define BINS 256 /* Four for each power of two. */

/* It lies just before its bytes, which so start a cache line. */
typedef struct Block {
  struct Block *before;          /* Its neighbour in the mapping, or NULL. */
  struct Block *previous, *next; /* In its bin, while it is free. */
  size_t size;                   /* With this header. */
  size_t touched;                /* While it is free: beyond this many bytes it holds zeros, and takes no memory. */
  size_t is_free, is_last;
  size_t asked; /* What was asked for. Memory from malloc has this field alone before it. */
} Block;
_Static_assert(sizeof(Block) == 64, "a header fills one cache line");
#define SMALL_HEADER 16

static Block *bins[BINS];
static size_t bytes_in_use, bytes_cached, bytes_fresh, cache_limit;
static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int injected_refusal; /* Whether the system is to refuse this thread's next request. */

static void lock_heap(void) { pthread_mutex_lock(&heap_lock); }
static void unlock_heap(void) { pthread_mutex_unlock(&heap_lock); }
static void prepare_for_fork(void) { pthread_atfork(lock_heap, unlock_heap, unlock_heap); }
static size_t aligned(size_t size, size_t unit) { return (size + unit - 1) & ~(unit - 1); }

static int bin_of(size_t size) {
  const int power = 63 - __builtin_clzll(size);
  return 4 * power + (size >> (power - 2) & 3);
}

UNCHECKED static Block *after(Block *block) { return block->is_last ? NULL : (Block *)((char *)block + block->size); }

UNCHECKED static void list(Block *block) {
  Block **bin = bins + bin_of(block->size);
  block->is_free = 1, block->previous = NULL, block->next = *bin;
  if (*bin) (*bin)->previous = block;
  *bin = block;
  if (after(block)) after(block)->before = block;
  bytes_cached += block->touched;
}

UNCHECKED static void unlist(Block *block) {
  *(block->previous ? &block->previous->next : bins + bin_of(block->size)) = block->next;
  if (block->next) block->next->previous = block->previous;
  block->is_free = 0;
  bytes_cached -= block->touched;
}

static void *map(void *address, size_t size) {
  address = mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
  if (address == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
  madvise(address, size, MADV_HUGEPAGE);
#endif
  return address;
}

/* Gives back the largest free blocks while more than `limit` is cached and, with `all_unused`, every free mapping. */
UNCHECKED static void trim(size_t limit, int all_unused) {
  const size_t page = sysconf(_SC_PAGESIZE);
  for (int bin = BINS - 1; bin >= bin_of(2 * page); bin--)
    for (Block *block = bins[bin], *next; block; block = next) {
      char *const start = (char *)block, *const end = start + block->size;
      char *const from = (char *)aligned((size_t)(block + 1), page), *const to = end - (size_t)end % page;
      next = block->next;
      if (!block->before && block->is_last && (all_unused || bytes_cached > limit)) {
        unlist(block);
        ASAN_UNPOISON_MEMORY_REGION(start, end - start);
        munmap(start, end - start);
      } else if (bytes_cached > limit && start + block->touched > from && map(from, to - from)) {
        ASAN_UNPOISON_MEMORY_REGION(to, end - to);
        memset(to, 0, end - to);
        bytes_cached -= block->touched - (from - start);
        block->touched = from - start;
      }
    }
}

/* A block that is in no bin. */
UNCHECKED static Block *find_block(size_t size) {
  for (int bin = bin_of(size); bin < BINS; bin++) {
    int tries = 8; /* Only in the first bin can a block be too small, and there may be thousands of those. */
    for (Block *block = bins[bin]; block && tries--; block = block->next)
      if (block->size >= size) return unlist(block), block;
  }
  trim(cache_limit, 1); /* None of them is large enough. */
  const size_t least = aligned(size, HUGE_PAGE);
  Block *block = map(NULL, size = least > MAPPING_BYTES ? least : MAPPING_BYTES);
  if (!block) block = map(NULL, size = least);
  if (block) block->size = size, block->touched = sizeof(Block), block->is_last = 1;
  return block;
}

/* NULL if there is no memory. */
UNCHECKED static void *heap_take(size_t asked, int zeroed) {
  if (asked < LEAST_BLOCK) {
    char *small = malloc(SMALL_HEADER + asked);
    if (!small) return NULL;
    ((size_t *)(small += SMALL_HEADER))[-1] = asked;
    return zeroed ? memset(small, 0, asked) : small;
  }
  if (injected_refusal || asked > PTRDIFF_MAX / 2) return injected_refusal = 0, NULL;
  const size_t size = sizeof(Block) + aligned(asked, sizeof(Block));
  lock_heap();
  Block *block = find_block(size);
  if (!block) return unlock_heap(), NULL;
  const size_t touched = block->touched;
  if (block->size - size >= LEAST_BLOCK) {
    Block *rest = (Block *)((char *)block + size);
    rest->before = block, rest->size = block->size - size, rest->is_last = block->is_last;
    rest->touched = touched > size ? touched - size : sizeof(Block);
    block->size = size, block->is_last = 0;
    list(rest);
  }
  bytes_in_use += block->size;
  bytes_fresh += touched < size ? size - touched : 0;
  block->asked = asked;
  ASAN_POISON_MEMORY_REGION(block, size + (block->is_last ? 0 : sizeof(Block)));
  unlock_heap();
  ASAN_UNPOISON_MEMORY_REGION(block + 1, asked);
  if (zeroed) memset(block + 1, 0, touched - sizeof(Block) < asked ? touched - sizeof(Block) : asked);
  return block + 1;
}

UNCHECKED static size_t size_of(void *address) { return ((size_t *)address)[-1]; }

UNCHECKED static void heap_release(void *address) {
  if (!address) return;
  if (size_of(address) < LEAST_BLOCK) {
    free((char *)address - SMALL_HEADER);
    return;
  }
  ASAN_POISON_MEMORY_REGION(address, size_of(address));
  lock_heap();
  Block *block = (Block *)address - 1, *next = after(block), *before = block->before;
  bytes_in_use -= block->touched = block->size;
  if (next && next->is_free) {
    unlist(next);
    block->touched += next->touched, block->size += next->size, block->is_last = next->is_last;
  }
  if (before && before->is_free) {
    unlist(before);
    before->touched = before->size + block->touched, before->size += block->size, before->is_last = block->is_last;
    block = before;
  }
  list(block);
  /* Going well below the limit keeps the next release from coming here again. */
  if (bytes_cached > cache_limit && block->size >= HUGE_PAGE / 8) trim(cache_limit - cache_limit / 8, 0);
  unlock_heap();
}

static void *heap_resize(void *address, size_t asked) {
  void *moved = heap_take(asked, 0);
  if (moved && address) {
    memcpy(moved, address, size_of(address) < asked ? size_of(address) : asked);
    heap_release(address);
  }
  return moved;
}

static void heap_set_limit(size_t limit) {
  lock_heap();
  trim(cache_limit = limit, 0);
  unlock_heap();
}

/* How much has come from the system since the last call. */
static size_t heap_collect_fresh(void) {
  lock_heap();
  const size_t fresh = bytes_fresh;
  bytes_fresh = 0;
  unlock_heap();
  return fresh;
}

static int inject_refusal(int refuse) {
  const int was_due = injected_refusal;
  injected_refusal = refuse;
  return was_due;
}
