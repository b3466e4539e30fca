/* What the hardware and the kernel do with no library at all: one cache line there and back and
 * one core's memcpy, or a polled socket.  Usage: floor memory|socket SECONDS CPU CPU */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

static int connection;
static _Atomic uint64_t *line;

static void transfer(int sending, void *bytes, size_t left)
{
    while (left > 0) {
        ssize_t moved = sending ? send(connection, bytes, left, MSG_DONTWAIT) : recv(connection, bytes, left, MSG_DONTWAIT);
        require(moved > 0 || (moved < 0 && errno == EAGAIN), "socket");
        if (moved > 0) {
            bytes = (char *)bytes + moved;
            left -= moved;
        }
    }
}

static uint64_t agree(uint64_t count)
{
    transfer(rank == 0, &count, sizeof count);
    return count;
}

static void line_ping_pong(uint64_t count)
{
    static uint64_t turn;
    for (; count--; turn += 2) {
        if (rank == 0)
            atomic_store_explicit(line, turn + 1, memory_order_release);
        while (atomic_load_explicit(line, memory_order_acquire) != turn + 2 - rank) {
        }
        if (rank == 1)
            atomic_store_explicit(line, turn + 2, memory_order_release);
    }
}

/* Between as many buffers as a sender and a receiver have together. */
static void copy(uint64_t count)
{
    while (rank == 0 && count--)
        for (size_t i = 0; i < window; i++)
            memcpy(buffers[i] + LARGE, buffers[i], LARGE);
}

static void socket_ping_pong(uint64_t count)
{
    while (count--) {
        transfer(rank == 0, buffers[0], size);
        transfer(rank == 1, buffers[0], size);
    }
}

static void socket_stream(uint64_t count)
{
    char acknowledgement = 0;
    while (count--) {
        for (size_t i = 0; i < window; i++)
            transfer(rank == 0, buffers[i], size);
        transfer(rank == 1, &acknowledgement, 1);
    }
}

/* Becomes two processes, each on its CPU, joined over loopback. */
static void start_ranks(char **cpus)
{
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    require(bind(listener, (void *)&address, length) == 0 && listen(listener, 1) == 0, "listen");
    require(getsockname(listener, (void *)&address, &length) == 0, "getsockname");

    pid_t child = fork();
    require(child >= 0, "fork");
    rank = child == 0;
    cpu_set_t binding;
    CPU_ZERO(&binding);
    CPU_SET(atoi(cpus[rank]), &binding);
    require(sched_setaffinity(0, sizeof binding, &binding) == 0, "sched_setaffinity");
    if (rank == 0) {
        connection = accept(listener, NULL, NULL);
    } else {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        connection = socket(AF_INET, SOCK_STREAM, 0);
        require(connect(connection, (void *)&address, length) == 0, "connect");
    }
    require(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "TCP_NODELAY");
}

int main(int argc, char **argv)
{
    require(argc == 5, "usage: floor memory|socket SECONDS CPU CPU");
    int memory = strcmp(argv[1], "memory") == 0;
    measuring_time = atof(argv[2]);
    line = mmap(NULL, sizeof *line, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(line != MAP_FAILED, "mmap");
    start_ranks(argv + 3);

    use_buffers(SMALL, 1);
    double latency_us = seconds(memory ? line_ping_pong : socket_ping_pong) / 2 * 1e6;
    use_buffers(memory ? 2 * LARGE : LARGE, WINDOW);
    double bytes_per_s = (double)WINDOW * LARGE / seconds(memory ? copy : socket_stream);
    if (rank == 0) {
        printf("{\"latency_us\": %g, \"bytes_per_s\": %g}\n", latency_us, bytes_per_s);
        wait(NULL);
    }
    return 0;
}
