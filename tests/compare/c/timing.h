/* Orders and timing, for the peers and the floors. src/bin/patterns/main.rs is the same in Rust. */

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WINDOW = 64, WINDOW_BYTES = 64 << 20, ORDER = 64 };
enum { BATCHES = 9, FEWEST_BATCHES = 3, MOST_BATCHES = 1000 };

/* One rank's part of something to time, done `count` times. */
typedef void exercise(uint64_t count);

/* Rank 0 tells the others how many repetitions follow. All get that number back. */
static uint64_t agree(uint64_t count);
/* At rank 0, the figure of a pattern. */
static double measure(const char *pattern);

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

static size_t usual_window(void)
{
    return size > WINDOW_BYTES / WINDOW ? WINDOW_BYTES / size : WINDOW;
}

/* Replaces the buffers by `count` distinct ones, with every page touched. Each starts a cache line: some
 * processors copy several times slower to 16 bytes further into a page, so the heap's past would decide. */
static void use_buffers(size_t bytes, size_t count)
{
    for (size_t i = 0; i < window; i++)
        free(buffers[i]);
    window = count;
    for (size_t i = 0; i < window; i++) {
        require((buffers[i] = aligned_alloc(64, (bytes + 63) / 64 * 64)) != NULL, "aligned_alloc");
        memset(buffers[i], 0x5a, bytes);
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

static double median(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, ascending);
    return samples[count / 2];
}

/* At rank 0, how long one repetition takes in the median batch, after a warm-up. */
static double seconds(exercise *repeat)
{
    uint64_t count = 1;
    if (rank > 0) {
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
    return median(samples, taken);
}

static void answer(double figure)
{
    if (rank == 0) {
        printf("= %g\n", figure);
        fflush(stdout);
    }
}

/* Gives the start-up time, and then a figure for each order in the pipe. */
static void serve(const char *pipe, double start_up)
{
    int orders = open(pipe, O_RDONLY);
    require(orders >= 0, pipe);
    answer(start_up);
    char order[ORDER + 1] = "", pattern[ORDER];
    while (read(orders, order, ORDER) == ORDER) {
        require(sscanf(order, "%s %zu %lf", pattern, &size, &measuring_time) == 3, order);
        answer(measure(pattern));
    }
}
