/* Prints half a round trip of 8 bytes between two ranks, in microseconds: the median of 101 batches. */
#define _POSIX_C_SOURCE 200809L
#include <mca.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 101, TRIPS = 2000 };

static void check(int code) {
    if (code < 0) {
        fprintf(stderr, "latency: %s\n", mca_error_message());
        exit(1);
    }
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

int main(void) {
    mca_context *context;
    mca_endpoint *endpoint;
    uint32_t rank;
    uint64_t word = 0;
    double times[BATCHES];
    check(mca_context_new(NULL, &context));
    check(mca_join(context, &endpoint, &rank, NULL));
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = microseconds();
        for (int trip = 0; trip < TRIPS; trip++) {
            if (rank == 0) check(mca_send(endpoint, 1, 0, 0, &word, sizeof word));
            check(mca_recv(endpoint, 1 - rank, 0, 0, MCA_EXACT_TAG, &word, sizeof word, NULL));
            if (rank == 1) check(mca_send(endpoint, 0, 0, 0, &word, sizeof word));
        }
        times[batch] = (microseconds() - start) / TRIPS / 2;
    }
    qsort(times, BATCHES, sizeof *times, compare);
    if (rank == 0) printf("%f\n", times[BATCHES / 2]);
    check(mca_close(endpoint));
    check(mca_context_free(context));
    return 0;
}
