/* What `mca-perf summary`, its sweeps and its collectives measure, through MPI.  Usage: mpi summary|sweep|COLLECTIVE SECONDS */

#include <mpi.h>

#include "timing.h"

enum { DATA = 1, READY, CONTROL };

#define WORLD MPI_COMM_WORLD

static uint64_t agree(uint64_t count)
{
    if (rank == 0)
        MPI_Send(&count, 1, MPI_UINT64_T, 1, CONTROL, WORLD);
    else
        MPI_Recv(&count, 1, MPI_UINT64_T, 0, CONTROL, WORLD, MPI_STATUS_IGNORE);
    return count;
}

static void ping_pong(uint64_t count)
{
    while (count--) {
        if (rank == 0)
            MPI_Send(buffers[0], size, MPI_BYTE, 1, DATA, WORLD);
        MPI_Recv(buffers[1], size, MPI_BYTE, 1 - rank, DATA, WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(buffers[0], size, MPI_BYTE, 0, DATA, WORLD);
    }
}

/* Rank 1 acknowledges a window once the receives for the next are posted. */
static void stream(uint64_t count)
{
    MPI_Request requests[WINDOW];
    while (count--) {
        if (rank == 0) {
            MPI_Recv(NULL, 0, MPI_BYTE, 1, READY, WORLD, MPI_STATUS_IGNORE);
            for (size_t i = 0; i < window; i++)
                MPI_Isend(buffers[i], size, MPI_BYTE, 1, DATA, WORLD, &requests[i]);
        } else {
            for (size_t i = 0; i < window; i++)
                MPI_Irecv(buffers[i], size, MPI_BYTE, 0, DATA, WORLD, &requests[i]);
            MPI_Send(NULL, 0, MPI_BYTE, 0, READY, WORLD);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
    }
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_BYTE, 1, READY, WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, 0, READY, WORLD);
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

/* Each buffer has a block for both ranks. */
static void alltoall(uint64_t count)
{
    while (count--)
        MPI_Alltoall(buffers[0], size / 2, MPI_BYTE, buffers[1], size / 2, MPI_BYTE, WORLD);
    MPI_Barrier(WORLD);
}

static double collective_us(const char *name, size_t bytes)
{
    if (strcmp(name, "alltoall") == 0) {
        use_buffers(2 * bytes, 2);
        return seconds(alltoall) * 1e6;
    }
    use_buffers(bytes, 1);
    return seconds(strcmp(name, "allreduce") == 0 ? allreduce : broadcast) * 1e6;
}

static double latency_us(size_t bytes)
{
    use_buffers(bytes, 2);
    return seconds(ping_pong) / 2 * 1e6;
}

static double messages_per_s(size_t bytes)
{
    use_buffers(bytes, bytes > LARGE ? WINDOW_BYTES / bytes : WINDOW);
    return window / seconds(stream);
}

int main(int argc, char **argv)
{
    require(argc == 3, "usage: mpi summary|sweep|COLLECTIVE SECONDS");
    measuring_time = atof(argv[2]);

    double start = now();
    MPI_Init(&argc, &argv);
    MPI_Barrier(WORLD);
    double mine = (now() - start) * 1e3, init_ms;
    MPI_Comm_rank(WORLD, &rank);
    MPI_Reduce(&mine, &init_ms, 1, MPI_DOUBLE, MPI_MIN, 0, WORLD);
    FILE *out = rank == 0 ? stdout : fopen("/dev/null", "w");

    if (strcmp(argv[1], "summary") == 0) {
        fprintf(out, "{\"init_ms\": %g, \"latency_us\": %g, ", rank ? 0 : init_ms, latency_us(SMALL));
        fprintf(out, "\"messages_per_s\": %g, ", messages_per_s(SMALL));
        fprintf(out, "\"bytes_per_s\": %g}\n", messages_per_s(LARGE) * LARGE);
    } else if (strcmp(argv[1], "sweep") != 0) {
        fprintf(out, "{\"results\": [");
        for (size_t bytes = 4; bytes <= 64 << 20; bytes *= 2)
            fprintf(out, "%s{\"size\": %zu, \"latency_us\": %g}", bytes > 4 ? ", " : "", bytes, collective_us(argv[1], bytes));
        fprintf(out, "]}\n");
    } else {
        fprintf(out, "{\"results\": [");
        for (size_t bytes = 1; bytes <= 16 << 20; bytes *= 2)
            fprintf(out, "%s{\"size\": %zu, \"latency_us\": %g}", bytes > 1 ? ", " : "", bytes, latency_us(bytes));
        for (size_t bytes = 1; bytes <= 16 << 20; bytes *= 2)
            fprintf(out, ", {\"size\": %zu, \"bytes_per_s\": %g}", bytes, messages_per_s(bytes) * bytes);
        fprintf(out, "]}\n");
    }
    fflush(out);
    MPI_Finalize();
    return 0;
}
