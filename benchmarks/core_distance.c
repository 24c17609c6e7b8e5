/* Prints the nanoseconds that a cache line takes from one core to another, given their numbers. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 51, TURNS = 2000 };
static _Alignas(128) atomic_long turn;
static _Alignas(128) double times[2][BATCHES];
static char **cores;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

static void *take_turns(void *which) {
  long side = (long)which, mine = side;
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(atoi(cores[side]), &set);
  if (pthread_setaffinity_np(pthread_self(), sizeof set, &set)) exit(1);
  for (int batch = 0; batch < BATCHES; batch++) {
    double start = now();
    for (int i = 0; i < TURNS; i++, mine += 2) {
      while (atomic_load_explicit(&turn, memory_order_acquire) != mine) continue;
      atomic_store_explicit(&turn, mine + 1, memory_order_release);
    }
    times[side][batch] = (now() - start) / (2 * TURNS);
  }
  return NULL;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **words) {
  pthread_t other;
  cores = words + 1;
  if (count != 3 || pthread_create(&other, NULL, take_turns, (void *)1)) return 1;
  take_turns(NULL);
  pthread_join(other, NULL);
  qsort(times[0], BATCHES, sizeof(double), ascending);
  printf("%.0f\n", times[0][BATCHES / 2]);
}
