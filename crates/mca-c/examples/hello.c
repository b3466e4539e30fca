/* Each rank greets the next: `mpirun -n 3 ./hello`, or alone. It is C99, and C++ too.
 *
 *   cc hello.c $(pkg-config --cflags --libs mca) -o hello */
#include <mca.h>
#include <stdio.h>
#include <stdlib.h>

enum { COMM = 0, GREETING = 7 };

static void check(int code) {
    if (code < 0) {
        fprintf(stderr, "hello: %s\n", mca_error_message());
        exit(1);
    }
}

int main(void) {
    mca_context *context;
    mca_endpoint *endpoint;
    uint32_t rank, size;
    check(mca_context_new(NULL, &context));
    check(mca_join(context, &endpoint, &rank, &size));

    char text[64], inbox[64];
    int len = snprintf(text, sizeof text, "hello from rank %u", (unsigned)rank);
    mca_request sent;
    mca_completion got = MCA_STRUCT(mca_completion);
    check(mca_isend(endpoint, (rank + 1) % size, COMM, GREETING, text, (size_t)len, 0, &sent));
    check(mca_recv(endpoint, MCA_ANY_PEER, COMM, GREETING, MCA_EXACT_TAG, inbox, sizeof inbox, &got));
    printf("rank %u got \"%.*s\"\n", (unsigned)rank, (int)got.len, inbox);

    check(mca_wait(endpoint, sent, MCA_FOREVER, NULL));
    check(mca_close(endpoint));
    check(mca_context_free(context));
    return 0;
}
