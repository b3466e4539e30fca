/* The patterns of src/bin/patterns, through MPI.  Usage: mpi ORDERS */

#include <mpi.h>

#include "timing.h"

enum { DATA = 1, READY, CONTROL };

#define WORLD MPI_COMM_WORLD

enum { COMPUTATIONS = 15 };
static const double COMPUTING_TIME = 0.02;

static int ranks;

static uint64_t agree(uint64_t count)
{
    for (int other = 1; rank == 0 && other < ranks; other++)
        MPI_Send(&count, 1, MPI_UINT64_T, other, CONTROL, WORLD);
    if (rank > 0)
        MPI_Recv(&count, 1, MPI_UINT64_T, 0, CONTROL, WORLD, MPI_STATUS_IGNORE);
    return count;
}

static void acknowledge(void)
{
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_BYTE, 1, READY, WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, 0, READY, WORLD);
}

/* Rank 1 acknowledges a window once the receives for the next are posted. */
static void windows(uint64_t count)
{
    MPI_Request requests[WINDOW];
    while (count--) {
        for (size_t i = 0; rank == 1 && i < window; i++)
            MPI_Irecv(buffers[i], size, MPI_BYTE, 0, DATA, WORLD, &requests[i]);
        acknowledge();
        for (size_t i = 0; rank == 0 && i < window; i++)
            MPI_Isend(buffers[i], size, MPI_BYTE, 1, DATA, WORLD, &requests[i]);
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
    }
    acknowledge();
}

static void stream(uint64_t count)
{
    while (count--) {
        if (rank == 0)
            MPI_Send(buffers[0], size, MPI_BYTE, 1, DATA, WORLD);
        else
            MPI_Recv(buffers[1], size, MPI_BYTE, 0, DATA, WORLD, MPI_STATUS_IGNORE);
    }
    acknowledge();
}

static void shift(int step)
{
    MPI_Sendrecv(buffers[0], size, MPI_BYTE, (rank + step) % ranks, DATA, buffers[1], size, MPI_BYTE,
                 (rank + ranks - step) % ranks, DATA, WORLD, MPI_STATUS_IGNORE);
}

static void exchange(uint64_t count)
{
    while (count--)
        shift(1);
    MPI_Barrier(WORLD);
}

static void halo(uint64_t count)
{
    while (count--) {
        memset(buffers[0], count, size);
        shift(1);
    }
    MPI_Barrier(WORLD);
}

/* One message goes round all ranks. */
static void ring(uint64_t count)
{
    while (count--) {
        if (rank == 0)
            MPI_Send(buffers[0], size, MPI_BYTE, 1, DATA, WORLD);
        MPI_Recv(buffers[1], size, MPI_BYTE, (rank + ranks - 1) % ranks, DATA, WORLD, MPI_STATUS_IGNORE);
        if (rank > 0)
            MPI_Send(buffers[0], size, MPI_BYTE, (rank + 1) % ranks, DATA, WORLD);
    }
}

static void allreduce(uint64_t count)
{
    while (count--)
        MPI_Allreduce(MPI_IN_PLACE, buffers[0], size / sizeof(float), MPI_FLOAT, MPI_SUM, WORLD);
    MPI_Barrier(WORLD);
}

static void broadcast(uint64_t count)
{
    for (uint64_t turn = 0; turn < count; turn++)
        MPI_Bcast(buffers[0], size, MPI_BYTE, turn % 2, WORLD);
    MPI_Barrier(WORLD);
}

static void alltoall(uint64_t count)
{
    while (count--)
        MPI_Alltoall(buffers[0], size, MPI_BYTE, buffers[1], size, MPI_BYTE, WORLD);
    MPI_Barrier(WORLD);
}

static void compute_until(double end)
{
    while (now() < end) {
    }
}

/* How long rank 0 waits for a message whose sender computes once it has started it. Rank 0 then computes too. */
static double from_computing_sender(void)
{
    double samples[COMPUTATIONS];
    seconds(ring);
    for (int i = 0; i < COMPUTATIONS; i++) {
        MPI_Barrier(WORLD);
        double start = now();
        if (rank == 0) {
            MPI_Recv(buffers[1], size, MPI_BYTE, 1, DATA, WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Request request;
            MPI_Isend(buffers[0], size, MPI_BYTE, 0, DATA, WORLD, &request);
            compute_until(start + COMPUTING_TIME);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        samples[i] = now() - start;
        compute_until(start + COMPUTING_TIME);
    }
    return median(samples, COMPUTATIONS);
}

/* The most shared memory that a rank has resident, once all have sent 16 messages to all. */
static double shared_bytes(void)
{
    for (int step = 1; step < ranks; step++)
        for (int i = 0; i < 16; i++)
            shift(step);
    FILE *status = fopen("/proc/self/status", "r");
    char line[4096];
    double own = 0, most;
    while (fgets(line, sizeof line, status))
        sscanf(line, "RssShmem: %lf", &own);
    fclose(status);
    MPI_Allreduce(&own, &most, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return most * 1024;
}

static double measure(const char *pattern)
{
#define IS(name) (strcmp(pattern, name) == 0)
    use_buffers(IS("alltoall") ? ranks * size : size, IS("window") ? usual_window() : 2);
    MPI_Barrier(WORLD);
    if (IS("ping-pong") || IS("ring"))
        return seconds(ring) / ranks;
    if (IS("window"))
        return seconds(windows) / window;
    if (IS("computing"))
        return from_computing_sender();
    if (IS("memory"))
        return shared_bytes();
    exercise *repeat = IS("stream") ? stream : IS("exchange") ? exchange : IS("halo") ? halo
        : IS("allreduce") ? allreduce : IS("broadcast") ? broadcast : IS("alltoall") ? alltoall : NULL;
    require(repeat != NULL, pattern);
    return seconds(repeat);
}

int main(int argc, char **argv)
{
    require(argc == 2, "usage: mpi ORDERS");
    double start = now();
    MPI_Init(&argc, &argv);
    MPI_Barrier(WORLD);
    double own = now() - start, least;
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    /* The rank that was started last is the one that has not waited for the launcher. */
    MPI_Allreduce(&own, &least, 1, MPI_DOUBLE, MPI_MIN, WORLD);
    serve(argv[1], least);
    MPI_Finalize();
    return 0;
}
