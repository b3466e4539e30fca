/* The timing of crates/mca-perf/src/measure.rs, for the peers and the floors. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SMALL = 8, LARGE = 1 << 20, WINDOW = 64, WINDOW_BYTES = 64 << 20 };
enum { BATCHES = 9, FEWEST_BATCHES = 3, MOST_BATCHES = 1000 };

/* One rank's half of something to time, done `count` times. */
typedef void exercise(uint64_t count);

/* Rank 0 tells rank 1 how many repetitions follow. Both get that number back. */
static uint64_t agree(uint64_t count);

static int rank;
static double measuring_time;
static size_t size, window;
static char *buffers[WINDOW];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void require(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

/* Replaces the buffers by `count` distinct ones, with every page touched. */
static void use_buffers(size_t bytes, size_t count)
{
    for (size_t i = 0; i < window; i++)
        free(buffers[i]);
    size = bytes;
    window = count;
    for (size_t i = 0; i < window; i++) {
        require((buffers[i] = malloc(size)) != NULL, "malloc");
        memset(buffers[i], 0x5a, size);
    }
}

static double batch(exercise *repeat, uint64_t count)
{
    agree(count);
    double start = now();
    repeat(count);
    return (now() - start) / count;
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* At rank 0, how long one repetition takes in the median batch, after a warm-up. */
static double seconds(exercise *repeat)
{
    uint64_t count = 1;
    if (rank == 1) {
        while ((count = agree(0)) > 0)
            repeat(count);
        return 1;
    }
    double batch_time = measuring_time / BATCHES;
    batch(repeat, 1);
    double each = batch(repeat, 1);
    while (each * count < batch_time / 4)
        each = batch(repeat, count *= 2);
    count = each < batch_time ? batch_time / each : 1;

    double samples[MOST_BATCHES], start = now();
    size_t taken = 0;
    while (taken < FEWEST_BATCHES || (taken < MOST_BATCHES && now() - start < measuring_time))
        samples[taken++] = batch(repeat, count);
    agree(0);
    qsort(samples, taken, sizeof *samples, ascending);
    return samples[taken / 2];
}
