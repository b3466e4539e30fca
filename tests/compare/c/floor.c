/* What the hardware and the kernel do with no library at all: a flag and one core's memcpy out of
 * shared memory, a polled socket, or joining a PMIx job.
 * Usage: floor memory|socket CPU CPU ORDERS, or under mpirun with any one argument */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "timing.h"

static int connection, in_memory;
/* How many messages each rank has offered, on one cache line, and what it sends them from. */
static _Atomic uint64_t *offered;
static char *sources[2];

/* Moves what the socket takes or has, and returns how much is left. */
static size_t try_transfer(int sending, char *bytes, size_t length, size_t left)
{
    char *rest = bytes + length - left;
    ssize_t moved = sending ? send(connection, rest, left, MSG_DONTWAIT) : recv(connection, rest, left, MSG_DONTWAIT);
    require(moved > 0 || (moved < 0 && errno == EAGAIN), "socket");
    return moved > 0 ? left - moved : left;
}

static void transfer(int sending, void *bytes, size_t length)
{
    for (size_t left = length; left > 0;)
        left = try_transfer(sending, bytes, length, left);
}

static uint64_t agree(uint64_t count)
{
    transfer(rank == 0, &count, sizeof count);
    return count;
}

static void give(size_t buffer)
{
    static uint64_t given;
    if (in_memory)
        atomic_store_explicit(&offered[rank], ++given, memory_order_release);
    else
        transfer(1, buffers[buffer], size);
}

static void take(size_t buffer)
{
    static uint64_t taken;
    if (!in_memory) {
        transfer(0, buffers[buffer], size);
        return;
    }
    while (atomic_load_explicit(&offered[1 - rank], memory_order_acquire) == taken) {
    }
    taken++;
    memcpy(buffers[buffer], sources[1 - rank] + buffer * size, size);
}

static void ping_pong(uint64_t count)
{
    while (count--) {
        (rank == 0 ? give : take)(0);
        (rank == 0 ? take : give)(0);
    }
}

static void stream(uint64_t count)
{
    while (count--)
        for (size_t i = 0; i < window; i++)
            (rank == 0 ? give : take)(i);
    transfer(rank == 1, &count, 1);
}

static void exchange(uint64_t count)
{
    while (count--) {
        if (in_memory) {
            give(0);
            take(0);
        }
        for (size_t unsent = size, awaited = size; !in_memory && unsent + awaited > 0;) {
            unsent = unsent ? try_transfer(1, buffers[0], size, unsent) : 0;
            awaited = awaited ? try_transfer(0, buffers[1], size, awaited) : 0;
        }
    }
}

static double measure(const char *pattern)
{
    int is_exchange = strcmp(pattern, "exchange") == 0;
    use_buffers(size, strcmp(pattern, "window") == 0 ? usual_window() : 1 + is_exchange);
    memset(sources[rank], 0x5a, window * size);
    transfer(rank == 1, buffers[0], 1);
    if (strcmp(pattern, "ping-pong") == 0 || strcmp(pattern, "computing") == 0)
        return seconds(ping_pong) / 2;
    return is_exchange ? seconds(exchange) : seconds(stream) / window;
}

static void *shared(size_t bytes)
{
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, "mmap");
    return start;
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

static int join_and_leave(void)
{
    struct { char job[256]; uint32_t rank; } me;
    double start = now();
    void *pmix = dlopen("libpmix.so.2", RTLD_LAZY);
    require(pmix != NULL, "libpmix");
    int (*init)(void *, void *, size_t) = dlsym(pmix, "PMIx_Init");
    int (*fence)(void *, size_t, void *, size_t) = dlsym(pmix, "PMIx_Fence");
    int (*finalize)(void *, size_t) = dlsym(pmix, "PMIx_Finalize");
    require(init(&me, NULL, 0) == 0 && fence(NULL, 0, NULL, 0) == 0, "PMIx");
    answer(now() - start);
    return finalize(NULL, 0);
}

int main(int argc, char **argv)
{
    if (argc == 2)
        return join_and_leave();
    require(argc == 5, "usage: floor memory|socket CPU CPU ORDERS");
    in_memory = strcmp(argv[1], "memory") == 0;
    offered = shared(2 * sizeof *offered);
    sources[0] = shared(WINDOW_BYTES);
    sources[1] = shared(WINDOW_BYTES);
    start_ranks(argv + 2);
    serve(argv[4], 0);
    wait(NULL);
    return 0;
}
